#include "loader_worker/read/pool_loader.hpp"

#include "loader_worker/values/strided_copy.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kCarriedTogetherBytes = 4 * kMiB;

bool lies_within(const Region& inner, const Region& outer) {
  for (std::size_t axis = 0; axis < inner.origin.size(); ++axis) {
    if (inner.origin[axis] < outer.origin[axis] ||
        inner.origin[axis] + inner.extent[axis] > outer.origin[axis] + outer.extent[axis])
      return false;
  }
  return true;
}

}  // namespace

void PoolLoader::load_cache(const Work& work) {
  const auto request = [this](const FieldRows& field, std::byte* target, Share share,
                              std::size_t turn, std::vector<RowRun>& runs) {
    load_cached(field, target, share, turn, runs);
  };
  SharedLoads& shared = pools_.shared();
  const std::uint32_t parts = work.parts - (shared.empty() ? 0 : 1);
  if (work.part == parts) return shared.load_leftovers(reader_, request);
  shared.load_free_parts({work.part, parts}, reader_, request);

  std::deque<std::vector<RowRun>> runs;
  reader_.begin();
  for (const FieldPlan& plan : plan_.fields) {
    if (plan.access != Access::kCached || plan.shared_segment) continue;
    request({plan, catalog_}, pools_.rows_of(plan, 0), {work.part, parts}, plan.surveyed,
            runs.emplace_back());
  }
  reader_.finish();
}

void PoolLoader::load_cached(const FieldRows& field, std::byte* target, Share share,
                             std::size_t turn, std::vector<RowRun>& runs) {
  const RowRange rows = field.plan.cached_rows;
  if (!field.plan.holding.patch_axis) runs.push_back({rows.first, rows.size(), 0});
  for (std::uint64_t part = rows.first; field.plan.holding.patch_axis && part < rows.end; ++part) {
    if (!samples_.takes_any(parts_.rows(part))) continue;
    if (runs.empty() || runs.back().end_row() != part)
      runs.push_back({part, 0, field.units(rows.first, part)});
    ++runs.back().rows;
  }
  // Shares are staggered, or fields of a single chunk would all fall to the first. But the fields
  // of a record are best written while it is in the processor's cache.
  const std::span<const ArrayRows> arrays = catalog_.parts_of(field.plan.surveyed);
  if (field.plan.record_bytes == 0 || arrays.empty() ||
      arrays.front().chunk_rows > rows.size() / share.parts)
    share.part = (share.part + turn) % share.parts;
  HeldRows held = field.at(target, field.plan.capacity);
  held.row_stride = field.plan.record_bytes;
  reader_.add_rows(field, held, runs, share, /*streaming=*/true);
}

void PoolLoader::load_pool(const Work& work) {
  const std::uint64_t pool = work.number;
  const std::uint64_t skipped = work.has_carry_over ? carried_into(pool).places() : 0;
  if (!plan_.patch) {
    const Carried& kept = carried_into(pool + 1);
    const std::span<const RowRun> runs = pools_.runs(pool);
    runs_.assign(runs.begin(), runs.end());
    for (const RowRun& run : kept.runs)
      runs_.push_back({run.first_row, run.rows, kept.first_place + run.place});
    drop_places(runs_, skipped);
  }
  reader_.begin();
  for (const FieldPlan& plan : plan_.fields) {
    if (plan.access != Access::kPooled) continue;
    const FieldRows field(plan, catalog_);
    // Shares are staggered, or fields of a single chunk would all fall to the first.
    const Share share{(work.part + plan.surveyed) % work.parts, work.parts};
    if (plan.holding.patch_axis) {
      load_regions(field, work, share);
      continue;
    }
    const bool is_packed = plan.holding.is_packed();
    reader_.add_rows(field,
                     field.at(pools_.rows_of(plan, pool), plan.capacity, is_packed ? 0 : skipped),
                     is_packed ? pools_.packed_runs(field, pool) : runs_, share,
                     /*streaming=*/true);
  }
  reader_.finish();
}

void PoolLoader::load_regions(const FieldRows& field, const Work& work, Share share) {
  const std::uint32_t first_axis = *field.plan.holding.patch_axis;
  Shape origin(field.plan.row.size());
  Shape extent = field.plan.row;
  const PatchOrder::Regions carried =
      work.has_carry_over ? regions_carried_into(work.number) : PatchOrder::Regions();
  for (const auto& [key, region] : pools_.regions(work.number)) {
    if (carried.contains(key)) continue;
    std::ranges::copy(region.origin, origin.begin() + first_axis);
    std::ranges::copy(region.extent, extent.begin() + first_axis);
    reader_.add_box(field, region.part, {origin, extent, extent},
                    pools_.values_of(field.plan, region, work.number), share);
  }
}

const PoolLoader::Carried& PoolLoader::carried_into(std::uint64_t pool) {
  Carried& carried = carried_[pool % carried_.size()];
  if (carried.pool == pool) return carried;
  carried = {};
  if (plan_.pools.carried_rows > 0 && follows_within_pass(plan_, pool)) {
    const RowRun last_run = pools_.runs(pool - 1).back();
    carried.first_place = last_run.end_place();
    carried.runs = find_carried(last_run, pools_.runs(pool),
                                catalog_.parts_of(plan_.fields[plan_.pools.leading_field].surveyed),
                                plan_.pools.carried_rows);
  }
  carried.pool = pool;
  return carried;
}

PatchOrder::Regions PoolLoader::regions_carried_into(std::uint64_t pool) {
  if (carried_regions_.first == pool) return carried_regions_.second;
  PatchOrder::Regions found;
  const PatchOrder::Regions& earlier = pools_.regions(pool - 1);
  for (const auto& [key, region] : pools_.regions(pool)) {
    const auto same = earlier.find(key);
    if (same != earlier.end() && lies_within(region, same->second)) found.insert(*same);
  }
  carried_regions_ = {pool, found};
  return found;
}

void PoolLoader::carry_over(const Work& work) {
  for (const FieldPlan& field : plan_.fields) {
    if (field.access != Access::kPooled) continue;
    if (field.is_carried()) carry_rows_over(field, work.number, carried_into(work.number));
    if (!field.holding.patch_axis) continue;
    for (const auto& [key, from] : regions_carried_into(work.number))
      carry_region_over(field, work.number, from, pools_.regions(work.number).at(key));
  }
}

void PoolLoader::carry_rows_over(const FieldPlan& field, std::uint64_t pool,
                                 const Carried& carried) {
  const std::byte* from = pools_.rows_of(field, pool - 1) + carried.first_place * field.row_bytes();
  std::byte* to = pools_.rows_of(field, pool);
  const std::uint64_t bytes = carried.places() * field.row_bytes();
  for (std::uint64_t done = 0; done < bytes; done += kCarriedTogetherBytes) {
    pulse_.step(kCarriedTogetherBytes);
    copy_bytes(to + done, from + done, std::min(kCarriedTogetherBytes, bytes - done),
               {.streaming = true});
  }
}

void PoolLoader::carry_region_over(const FieldPlan& field, std::uint64_t pool, const Region& from,
                                   const Region& to) {
  const std::uint32_t first_axis = *field.holding.patch_axis;
  std::vector<CopyAxis> axes(field.row.size());
  const std::uint64_t value_bytes = dtype_size(field.held);
  const std::byte* source = pools_.values_of(field, from, pool - 1);
  CopyAxis inner{1, value_bytes, value_bytes};
  for (std::size_t axis = axes.size(); axis-- > 0;) {
    const std::size_t cut = axis - first_axis;
    const bool is_cut = cut < to.extent.size();
    axes[axis] = {is_cut ? to.extent[cut] : field.row[axis], inner.source_stride,
                  inner.target_stride};
    if (is_cut) source += (to.origin[cut] - from.origin[cut]) * inner.source_stride;
    inner.source_stride *= is_cut ? from.extent[cut] : field.row[axis];
    inner.target_stride *= axes[axis].count;
  }
  pulse_.step(inner.target_stride);
  strided_copy(pools_.values_of(field, to, pool), source, axes, value_bytes, {.streaming = true});
}

}  // namespace stoker
