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
      samples_(samples),
      parts_(parts),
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
  return mapping_.bytes().data() + start + field.pool_offset;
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
  if (plan.access == Access::kCached)
    return field.at(rows_of(plan, 0), plan.capacity, field.units(plan.cached_rows.first, row));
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

void Pools::load(const Work& work, FieldReader& reader) {
  if (work.kind == WorkKind::kLoadCache) return load_cache(work, reader);
  reader.begin();
  for (const FieldPlan& plan : plan_.fields) {
    if (plan.access != Access::kPooled) continue;
    const FieldRows field(plan, catalog_);
    // Shares are staggered, or fields of a single chunk would all fall to the first.
    const Share share{(work.part + plan.surveyed) % work.parts, work.parts};
    if (plan.holding.patch_axis) {
      load_regions(field, work, share, reader);
    } else {
      reader.add_rows(
          field, field.at(rows_of(plan, work.number), plan.capacity),
          plan.holding.is_packed() ? packed_runs(field, work.number) : order_.pool(work.number),
          share, /*streaming=*/true);
    }
  }
  reader.finish();
}

void Pools::load_cache(const Work& work, FieldReader& reader) {
  const auto request = [&](const FieldRows& field, std::byte* target, Share share,
                           std::vector<RowRun>& runs) {
    load_cached(field, target, share, runs, reader);
  };
  const std::uint32_t parts = work.parts - (shared_.empty() ? 0 : 1);
  if (work.part == parts) return shared_.load_leftovers(reader, request);
  shared_.load_free_parts({work.part, parts}, reader, request);

  std::deque<std::vector<RowRun>> runs;
  reader.begin();
  for (const FieldPlan& plan : plan_.fields) {
    if (plan.access != Access::kCached || plan.shared_segment) continue;
    request({plan, catalog_}, rows_of(plan, 0), {(work.part + plan.surveyed) % parts, parts},
            runs.emplace_back());
  }
  reader.finish();
}

void Pools::load_cached(const FieldRows& field, std::byte* target, Share share,
                        std::vector<RowRun>& runs, FieldReader& reader) const {
  const RowRange rows = field.plan.cached_rows;
  if (!field.plan.holding.patch_axis) runs.push_back({rows.first, rows.size(), 0});
  for (std::uint64_t part = rows.first; field.plan.holding.patch_axis && part < rows.end; ++part) {
    if (!samples_.takes_any(parts_.rows(part))) continue;
    if (runs.empty() || runs.back().end_row() != part)
      runs.push_back({part, 0, field.units(rows.first, part)});
    ++runs.back().rows;
  }
  reader.add_rows(field, field.at(target, field.plan.capacity), runs, share,
                  /*streaming=*/true);
}

void Pools::load_regions(const FieldRows& field, const Work& work, Share share,
                         FieldReader& reader) {
  const std::uint32_t first_axis = *field.plan.holding.patch_axis;
  Shape origin(field.plan.row.size());
  Shape extent = field.plan.row;
  for (const auto& [key, region] : patch_order_->pool(work.number)) {
    std::ranges::copy(region.origin, origin.begin() + first_axis);
    std::ranges::copy(region.extent, extent.begin() + first_axis);
    reader.add_box(field, region.part, {origin, extent, extent},
                   values_of(field.plan, region, work.number), share);
  }
}

}  // namespace stoker
