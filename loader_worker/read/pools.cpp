#include "loader_worker/read/pools.hpp"

#include <algorithm>

namespace stoker {

std::byte* Pools::rows_of(const FieldPlan& field, std::uint64_t pool) const {
  const std::uint64_t start = field.access == Access::kCached ? 0 : plan_.pools.slot_offset(pool);
  return mapping_.bytes().data() + start + field.pool_offset;
}

void Pools::load(const Work& work, SampleOrder& order, RowReader& reader) const {
  const Access access = work.kind == WorkKind::kLoadCache ? Access::kCached : Access::kPooled;
  const RowRun everything{plan_.samples.first_row, plan_.samples.rows(), 0};
  const auto runs = access == Access::kCached ? std::span(&everything, 1) : order.pool(work.number);
  reader.begin();
  for (const FieldPlan& field : plan_.fields) {
    if (field.access != access || field.row_bytes() == 0) continue;
    // Shares are staggered, or fields of a single chunk would all fall to the first.
    reader.add({field.surveyed, field.held, rows_of(field, work.number), /*streaming=*/true}, runs,
               {(work.part + field.surveyed) % work.parts, work.parts});
  }
  reader.finish();
}

std::vector<std::uint64_t> block_starts_of(const Plan& plan, const Catalog& catalog) {
  if (plan.order != Order::kPooled) return {};
  std::vector<ChunkedRows> files;
  for (const Part& part : catalog.parts_of(plan.fields[plan.pools.leading_field].surveyed))
    files.push_back({part.rows, part.chunk_rows});
  return cut_into_blocks(files, plan.pools.block_rows);
}

}  // namespace stoker
