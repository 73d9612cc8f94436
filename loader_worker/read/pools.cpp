#include "loader_worker/read/pools.hpp"

#include <ranges>
#include "common/search.hpp"

namespace stoker {
namespace {

std::vector<std::uint64_t> block_starts_of(const Plan& plan, const Catalog& catalog) {
  if (plan.order != Order::kPooled || plan.patch) return {};
  std::vector<ChunkedRows> files;
  for (const ArrayRows& part : catalog.parts_of(plan.fields[plan.pools.leading_field].surveyed))
    files.push_back({part.rows, part.chunk_rows});
  return cut_into_blocks(files, plan.pools.block_rows);
}

}  // namespace

Pools::Pools(const Plan& plan, const Catalog& catalog, const SampleMap& samples, const Parts& parts,
             int segment, int first_shared_segment, Pulse& pulse)
    : plan_(plan),
      catalog_(catalog),
      mapping_(segment),
      shared_(plan, catalog, first_shared_segment, pulse),
      order_(plan, samples, block_starts_of(plan, catalog)) {
  if (plan.patch && plan.pools.count > 0)
    patch_order_.emplace(plan, samples, parts, [&pulse] { pulse.beat(); });
}

const BatchOrder& Pools::batch(std::uint64_t number) {
  return patch_order_ ? patch_order_->batch(number) : order_.batch(number);
}

std::byte* Pools::rows_of(const FieldPlan& field, std::uint64_t pool) const {
  if (field.access == Access::kGiven)
    return const_cast<std::byte*>(catalog_.listed_rows_of(field.surveyed));
  if (field.shared_segment) return shared_.rows_of(field);
  const std::uint64_t start = field.access == Access::kCached ? 0 : plan_.pools.slot_offset(pool);
  return mapping_.bytes().data() + start + field.pool_offset + field.record_offset;
}

std::byte* Pools::values_of(const FieldPlan& field, const Region& region,
                            std::uint64_t pool) const {
  return rows_of(field, pool) + region.place * field.bytes_at_place(*plan_.patch);
}

std::span<const RowRun> Pools::packed_runs(const FieldRows& field, std::uint64_t pool) {
  PackedRuns& packed = packed_[&field.plan][pool % PoolPlan::kSlots];
  if (packed.pool == pool) return packed.runs;
  const std::span<const RowRun> runs = order_.pool(pool);
  packed = {pool, {runs.begin(), runs.end()}};
  std::uint64_t used = 0;
  for (RowRun& run : packed.runs) {
    const auto fits = [&](std::uint64_t rows) {
      return field.units(run.first_row, run.first_row + rows) <= field.plan.capacity - used;
    };
    if (!fits(run.rows)) {
      const auto counts = std::views::iota(std::uint64_t{1}, run.rows);
      run.rows = *std::ranges::partition_point(counts, fits) - 1;
    }
    run.place = std::exchange(used, used + field.units(run.first_row, run.end_row()));
  }
  return packed.runs;
}

HeldRows Pools::find_row(const FieldRows& field, std::uint64_t row, const BatchOrder& batch,
                         std::size_t sample) {
  const FieldPlan& plan = field.plan;
  if (plan.access == Access::kGiven) return field.at(rows_of(plan, 0), 0, row);
  if (plan.access == Access::kCached) {
    if (!is_cache_ready) return {};
    const std::uint64_t unit = field.units(plan.cached_rows.first, row);
    if (plan.record_bytes > 0) return {rows_of(plan, 0) + unit * plan.record_bytes};
    return field.at(rows_of(plan, 0), plan.capacity, unit);
  }
  if (plan.access == Access::kByRow || batch.places.empty() || plan.holding.patch_axis) return {};
  const std::uint64_t pool = batch.pool_of(sample);
  const std::uint64_t place = batch.places[sample];
  if (!plan.holding.is_packed())
    return field.at(rows_of(plan, pool), 0, place + row - batch.rows[sample]);
  const std::span<const RowRun> packed = packed_runs(field, pool);
  const std::span<const RowRun> runs = order_.pool(pool);
  const RowRun& run = packed[last_up_to(runs, &RowRun::place, place) - runs.data()];
  if (row >= run.end_row()) return {};
  return field.at(rows_of(plan, pool), plan.capacity, run.place + field.units(run.first_row, row));
}

const Region* Pools::find_region(const FieldPlan& field, std::uint64_t part, const Shape& corner,
                                 const BatchOrder& batch, std::size_t sample) {
  if (field.access != Access::kPooled || batch.places.empty()) return nullptr;
  return patch_order_->region_holding(batch.pool_of(sample), part, corner);
}

}  // namespace stoker
