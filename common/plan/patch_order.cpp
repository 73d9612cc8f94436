#include "common/plan/patch_order.hpp"

#include <algorithm>
#include <numeric>
#include "common/search.hpp"

namespace stoker {

const BatchOrder& PatchOrder::batch(std::uint64_t number) {
  place_in_pools(plan_, number, batch_);
  batch_.rows.resize(batch_.places.size());
  for (std::size_t sample = 0; sample < batch_.rows.size(); ++sample)
    batch_.rows[sample] = known_pool(batch_.pool_of(sample)).rows[batch_.places[sample]];
  return batch_;
}

const Region* PatchOrder::region_holding(std::uint64_t pool_number, std::uint64_t part,
                                         const Shape& corner) {
  const Regions& regions = pool(pool_number);
  const auto found = regions.find({part, region_number(part, corner)});
  return found == regions.end() ? nullptr : &found->second;
}

std::uint64_t PatchOrder::region_number(std::uint64_t part, const Shape& corner) const {
  const Shape& region = plan_.pools.region;
  std::uint64_t number = 0;
  for (std::size_t axis = 0; axis < corner.size(); ++axis)
    number =
        number * divide_up(parts_.dims(part)[axis], region[axis]) + corner[axis] / region[axis];
  return number;
}

std::uint64_t PatchOrder::boxes_in_region(std::uint64_t part, std::uint64_t row,
                                          const Shape& corner) const {
  const Patch& patch = *plan_.patch;
  const Shape& region = plan_.pools.region;
  const Parts::Numbers dims = parts_.dims(part);
  bool is_whole = true;
  for (std::size_t axis = 0; axis < dims.size(); ++axis)
    is_whole &= dims[axis] < region[axis] + patch.shape[axis];
  if (is_whole) return parts_.rows(part).end - row;
  if (patch.random > 0) return 1;
  const std::uint64_t boxes = boxes_along(patch, dims.size() - 1, dims.back());
  const std::uint64_t index = (row - parts_.rows(part).first) % boxes;
  const std::uint64_t end =
      divide_up(round_down(corner.back(), region.back()) + region.back(), patch.stride.back());
  return std::clamp(end, index + 1, boxes) - index;
}

void PatchOrder::lay_out_pass(std::uint64_t pass) {
  const std::uint64_t key = key_for(Purpose::kDraws, plan_, pass);
  std::vector<Block> blocks;
  std::map<std::uint64_t, std::vector<RowRange>> by_region;
  Shape corner;
  std::uint64_t turn = 0;
  draws_.clear();
  for (std::uint64_t part = 0; part < parts_.size(); ++part) {
    const RowRange rows = parts_.rows(part);
    std::uint64_t first = samples_.draws_before(rows.first, key);
    const std::uint64_t last = samples_.draws_before(rows.end, key);
    for (std::uint64_t row = rows.first; first < last;) {
      beat_();
      corners_.find(part, row, pass, corner);
      row += boxes_in_region(part, row, corner);
      const std::uint64_t end = samples_.draws_before(row, key);
      if (end > first) by_region[region_number(part, corner)].push_back({first, end});
      first = end;
    }
    for (const auto& [region, runs] : std::exchange(by_region, {})) {
      beat_();
      const std::uint64_t start = turn;
      for (const RowRange run : runs)
        draws_.push_back({std::exchange(turn, turn + run.size()), run.first, run.size()});
      for (std::uint64_t slice = start; slice < turn; slice += plan_.pools.block_rows)
        blocks.push_back({0, slice, std::min(plan_.pools.block_rows, turn - slice)});
    }
  }
  line_ = lay_out_blocks(plan_, std::move(blocks), pass);
  line_pass_ = pass;
}

void PatchOrder::list_rows(const Positions& held, std::vector<std::uint64_t>& rows) {
  rows.resize(held.count);
  std::iota(rows.begin(), rows.end(), held.first);
  if (plan_.order == Order::kPooled) {
    if (line_pass_ != held.pass) lay_out_pass(held.pass);
    for (std::uint64_t& value : rows) {
      const Block* block = last_up_to<Block>(line_, &Block::position, value);
      const std::uint64_t turn = block->first_draw + (value - block->position);
      const Draws* draws = last_up_to<Draws>(draws_, &Draws::turn, turn);
      value = draws->first + (turn - draws->turn);
    }
  }
  samples_.find_rows(rows, key_for(Purpose::kDraws, plan_, held.pass));
}

const PatchOrder::KnownPool& PatchOrder::known_pool(std::uint64_t number) {
  KnownPool& pool = pools_[number % pools_.size()];
  if (pool.number == number) return pool;
  const Positions held = pool_positions(plan_, number);
  list_rows(held, pool.rows);
  pool.regions.clear();
  add_boxes(pool.rows, held.pass, pool.regions);
  keep_what_fits(pool.regions);
  if (plan_.pools.carries_over && plan_.order == Order::kPooled &&
      follows_within_pass(plan_, number + 1))
    widen_for_next_pool(held, pool_positions(plan_, number + 1).count, pool.regions);
  pool.number = number;
  return pool;
}

void PatchOrder::add_boxes(std::span<const std::uint64_t> rows, std::uint64_t pass,
                           Regions& regions) {
  Shape corner;
  for (const std::uint64_t row : rows) {
    const std::uint64_t part = parts_.holding(row);
    beat_();
    corners_.find(part, row, pass, corner);
    Region& region = regions[{part, region_number(part, corner)}];
    if (region.samples++ == 0) region = {part, corner, Shape(corner.size()), 1};
    for (std::size_t axis = 0; axis < corner.size(); ++axis) {
      const std::uint64_t end =
          std::max(region.origin[axis] + region.extent[axis],
                   std::min(corner[axis] + plan_.patch->shape[axis], parts_.dims(part)[axis]));
      region.origin[axis] = std::min(region.origin[axis], corner[axis]);
      region.extent[axis] = end - region.origin[axis];
    }
  }
}

// The region that the pool ends in takes in the rest of its block, if that displaces nothing.
void PatchOrder::widen_for_next_pool(const Positions& held, std::uint64_t next_samples,
                                     Regions& regions) {
  const Block* block = last_up_to<Block>(line_, &Block::position, held.end() - 1);
  const std::uint64_t rest = std::min(block->position + block->draws - held.end(), next_samples);
  std::vector<std::uint64_t> rows;
  list_rows({held.pass, held.end() - 1, rest + 1}, rows);
  Regions widened = regions;
  add_boxes(rows, held.pass, widened);
  if (widened.size() > regions.size()) return;
  keep_what_fits(widened);
  if (widened.size() == regions.size()) regions = std::move(widened);
}

void PatchOrder::keep_what_fits(Regions& regions) const {
  std::vector<std::pair<std::uint64_t, Regions::key_type>> by_cost;
  for (const auto& [key, region] : regions)
    by_cost.emplace_back(element_count(region.extent) / region.samples, key);
  std::ranges::sort(by_cost);
  std::uint64_t used = 0;
  for (const auto& [cost, key] : by_cost) {
    Region& region = regions.at(key);
    const std::uint64_t places = element_count(region.extent);
    if (cost > plan_.pools.box_cost || places > plan_.pools.rows - used) {
      regions.erase(key);
    } else {
      region.place = std::exchange(used, used + places);
    }
  }
}

}  // namespace stoker
