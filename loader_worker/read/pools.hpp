#pragma once

#include <cstddef>
#include <cstdint>

#include "common/plan/sample_order.hpp"
#include "common/shm/segment.hpp"
#include "common/shm/work.hpp"
#include "loader_worker/read/row_reader.hpp"

namespace stoker {

// The cache and the two pools: decoded rows that all of a stream's workers share. The consumer
// orders the work so that nothing is read while it loads, nor loaded while it is read.
class Pools {
 public:
  Pools(const Plan& plan, int segment) : plan_(plan), mapping_(segment) {}

  // A cached field's rows, or a pooled field's rows in pool number `pool`.
  std::byte* rows_of(const FieldPlan& field, std::uint64_t pool) const;

  void load(const Work& work, SampleOrder& order, RowReader& reader) const;

 private:
  const Plan& plan_;
  Mapping mapping_;
};

// The blocks of a pooled order; none for any other.
std::vector<std::uint64_t> block_starts_of(const Plan& plan, const Catalog& catalog);

}  // namespace stoker
