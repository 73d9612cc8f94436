#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "common/plan/sample_order.hpp"
#include "common/shm/segment.hpp"
#include "common/shm/work.hpp"
#include "loader_worker/io/aligned_buffer.hpp"
#include "loader_worker/pool/pools.hpp"
#include "loader_worker/read/row_reader.hpp"

namespace stoker {

// Fills buffers of the ring, from the files and the pools.
class BatchFiller {
 public:
  BatchFiller(const Plan& plan, const Catalog& catalog, const Pools& pools, int ring_segment,
              Pulse& pulse);

  void fill(const Work& work, SampleOrder& order, RowReader& reader);

 private:
  // Consecutive samples of one field in one buffer.
  struct Samples {
    std::size_t field;
    std::byte* target;
    std::span<const std::uint64_t> rows;

    Samples part(const FieldPlan& plan, std::size_t first, std::size_t count) const {
      return {field, target + first * plan.sample_bytes(), rows.subspan(first, count)};
    }
  };

  void read_by_row(std::byte* buffer, std::span<const std::uint64_t> rows, RowReader& reader);
  void gather(const Samples& samples, const std::byte* pool, std::span<const std::uint64_t> places);
  void convert(const Samples& samples, const std::byte* stored) const;

  const Plan& plan_;
  const Catalog& catalog_;
  const Pools& pools_;
  Pulse& pulse_;
  Mapping ring_;
  bool streaming_;
  std::vector<RowRun> runs_;
  std::vector<AlignedBuffer> staging_;  // for each field
};

}  // namespace stoker
