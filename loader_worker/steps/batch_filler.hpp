#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "common/plan/sample_order.hpp"
#include "common/shm/segment.hpp"
#include "common/shm/work.hpp"
#include "loader_worker/read/pools.hpp"
#include "loader_worker/read/row_reader.hpp"
#include "loader_worker/steps/value_mapper.hpp"

namespace stoker {

// Fills buffers of the ring, from the files and the pools.
class BatchFiller {
 public:
  BatchFiller(const Plan& plan, const Catalog& catalog, const Pools& pools, int ring_segment,
              Pulse& pulse);

  void fill(const Work& work, SampleOrder& order, RowReader& reader);

 private:
  struct Field {
    const FieldPlan& plan;
    ValueMapper mapper;
    bool streaming;
    std::vector<RowRun> runs;
    std::uint64_t staging_offset;  // if it is read by row, and not a copy
  };

  void read_by_row(std::span<const std::uint64_t> rows, RowReader& reader);
  static void list_runs(Field& field, std::span<const std::uint64_t> rows);
  // `places` are rows of `pool`, once `base` is taken off.
  void gather(Field& field, const std::byte* pool, std::span<const std::uint64_t> places,
              std::uint64_t base);

  const Plan& plan_;
  const Pools& pools_;
  Pulse& pulse_;
  Mapping ring_;
  StepScratch scratch_;
  AlignedBuffer staging_;
  std::uint64_t staging_bytes_ = 0;  // for all that is read by row
  std::vector<Field> fields_;
  std::vector<std::uint64_t> places_;
};

}  // namespace stoker
