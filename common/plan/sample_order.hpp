#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/plan/plan.hpp"
#include "common/plan/schedule.hpp"

namespace stoker {

// Consecutive rows of the data, and where they go in a batch, a pool or the cache.
struct RowRun {
  std::uint64_t first_row = 0;
  std::uint64_t rows = 0;
  std::uint64_t place = 0;

  std::uint64_t end_row() const { return first_row + rows; }
  std::uint64_t end_place() const { return place + rows; }
};

// Rows that are stored alike: one file's part of the leading field.
struct ChunkedRows {
  std::uint64_t rows = 0;
  std::uint64_t chunk_rows = 1;
};

// The first row of each block, then the number of rows. A block is whole chunks, or an equal slice
// of one, and at most `block_rows` tall.
std::vector<std::uint64_t> cut_into_blocks(std::span<const ChunkedRows> files,
                                           std::uint64_t block_rows);

struct BatchOrder {
  std::vector<std::uint64_t> rows;
  // With pools, each sample's place in its pool. The first `in_first_pool` are in `pools.first`,
  // the others in `pools.last`.
  std::vector<std::uint64_t> places;
  PoolRange pools;
  std::size_t in_first_pool = 0;
};

// Says which rows make a batch or a pool. The answers are pure functions of the plan and the
// blocks; the object only remembers recent ones.
class SampleOrder {
 public:
  // `block_starts` is needed only under Order::kPooled. The plan must outlive this.
  SampleOrder(const Plan& plan, std::vector<std::uint64_t> block_starts);

  // Each result is valid until the next call.
  const BatchOrder& batch(std::uint64_t number);
  std::span<const RowRun> pool(std::uint64_t number);

 private:
  struct KnownPool {
    std::optional<std::uint64_t> number;
    std::vector<RowRun> runs;
  };

  void lay_out_blocks(std::uint64_t pass);
  void order_pooled_batch(const Positions& positions);

  const Plan& plan_;
  std::vector<std::uint64_t> block_starts_;
  std::optional<std::uint64_t> line_pass_;
  std::vector<RowRun> line_;  // the pass's blocks, end to end
  std::array<KnownPool, PoolPlan::kSlots> pools_;
  BatchOrder batch_;
};

}  // namespace stoker
