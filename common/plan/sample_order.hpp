#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/plan/block_line.hpp"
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

struct BatchOrder {
  std::vector<std::uint64_t> rows;  // each sample's first
  // With pools, that row's place in its pool. The first `in_first_pool` are in `pools.first`, the
  // others in `pools.last`.
  std::vector<std::uint64_t> places;
  PoolRange pools;
  std::size_t in_first_pool = 0;

  std::uint64_t pool_of(std::size_t sample) const {
    return sample < in_first_pool ? pools.first : pools.last;
  }
};

// Sets all but the rows, with each sample's number within its pool as its place.
void place_in_pools(const Plan& plan, std::uint64_t number, BatchOrder& batch);

// Says which rows make a batch or a pool. The answers are pure functions of the plan, the samples
// and the blocks; the object only remembers recent ones.
class SampleOrder {
 public:
  // `block_starts` is needed only under Order::kPooled. The plan must outlive this.
  SampleOrder(const Plan& plan, SampleMap samples, std::vector<std::uint64_t> block_starts);

  // Each result is valid until the next call.
  const BatchOrder& batch(std::uint64_t number);
  // A pool holds just the rows that its samples need, end to end.
  std::span<const RowRun> pool(std::uint64_t number) { return known_pool(number).runs; }

 private:
  // Samples of a pool that follow each other at the window's stride.
  struct Segment {
    std::uint64_t first_sample = 0;  // within the pool
    std::uint64_t first_row = 0;
    std::uint64_t place = 0;
  };
  struct KnownPool {
    std::optional<std::uint64_t> number;
    std::vector<Segment> segments;
    std::vector<RowRun> runs;
    std::uint64_t samples = 0;
  };

  void list_rows_in_order(const Positions& positions, std::uint64_t key);
  const KnownPool& known_pool(std::uint64_t number);
  void add_draws(KnownPool& pool, std::uint64_t first, std::uint64_t count,
                 std::uint64_t key) const;
  void add_samples(KnownPool& pool, std::uint64_t row, std::uint64_t samples) const;
  // Turns samples of a pool, in `places`, into their rows and places.
  void locate(std::uint64_t pool, std::size_t first, std::size_t end);

  const Plan& plan_;
  SampleMap samples_;
  std::vector<std::uint64_t> block_starts_;
  std::optional<std::uint64_t> line_pass_;
  std::vector<Block> line_;
  std::array<KnownPool, PoolPlan::kSlots> pools_;
  BatchOrder batch_;
};

}  // namespace stoker
