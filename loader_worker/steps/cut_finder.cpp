#include "loader_worker/steps/cut_finder.hpp"

#include "common/error.hpp"

namespace stoker {

std::byte* Staging::take(std::uint64_t bytes) {
  require(bytes <= room_.size(), "a slice of samples has room to be read");
  return std::exchange(room_, room_.subspan(bytes)).data();
}

void CutFinder::clear() {
  cuts_.clear();
  unread_.clear();
  staged_bytes_ = 0;
}

void CutFinder::add_sample(const BatchOrder& batch, std::size_t sample) {
  const FieldPlan& plan = rows.plan;
  const bool are_rows_alike = !plan.holding.is_packed() && plan.padding.axes == 0 && !plan.where;
  for (const StepRun& run : means_.geometry.steps_of(plan, sample)) {
    if (run.kind == StepRun::Kind::kPadding) {
      cuts_.push_back({sample, run});
    } else if (run.kind == StepRun::Kind::kEdge || are_rows_alike) {
      add_cut(batch, sample, run);
    } else {
      for (std::uint64_t step = 0; step < run.steps; ++step)
        add_cut(batch, sample, {run.kind, run.first_step + step, 1, run.row + step});
    }
  }
}

void CutFinder::follow(const BatchOrder& batch, std::span<const Cut> owners) {
  for (const Cut& owner : owners.subspan(cuts_.size())) {
    if (owner.steps.kind == StepRun::Kind::kPadding) {
      cuts_.push_back(owner);
    } else {
      add_cut(batch, owner.sample, owner.steps);
    }
  }
}

void CutFinder::add_cut(const BatchOrder& batch, std::size_t sample, const StepRun& steps) {
  Cut& cut =
      cuts_.emplace_back(Cut{sample, steps, rows.own_row(steps.row, means_.geometry.parts())});
  cut.held = means_.pools.find_row(rows, cut.own_row, batch, sample);
  if (!cut.held && rows.plan.holding.patch_axis) {
    cut.region = means_.pools.find_region(rows.plan, cut.own_row,
                                          means_.geometry.corner_of(steps.row), batch, sample);
    if (cut.region != nullptr)
      cut.held.values = means_.pools.values_of(rows.plan, *cut.region, batch.pool_of(sample));
  }
  if (cut.held) return;
  unread_.push_back(cuts_.size() - 1);
  if (rows.plan.is_read_in_place()) return;
  staged_bytes_ += rows.plan.holding.patch_axis
                       ? rows.plan.row_bytes()
                       : rows.bytes(rows.units(cut.own_row, cut.own_row + rows_in(cut)));
}

void CutFinder::request(const Shape& room, const std::function<std::byte*(const Cut&)>& target_of,
                        bool streaming) {
  const FieldPlan& plan = rows.plan;
  const bool is_in_place = plan.is_read_in_place();
  if (!is_in_place && !plan.holding.patch_axis) return request_whole_rows(unread_);
  zeros_.resize(plan.row.size());
  for (const std::size_t index : unread_) {
    Cut& cut = cuts_[index];
    means_.geometry.find_shapes(rows, cut.steps.row, cut.own_row, shapes_);
    const Shape& origin = shapes_.origin.empty() ? zeros_ : shapes_.origin;
    if (!is_in_place) {
      cut.held.values = means_.staging.take(count_of(shapes_.real) * dtype_size(plan.held));
      cut.is_just_its_box = true;
      means_.reader.add_box(rows, cut.own_row, {origin, shapes_.real, shapes_.real},
                            cut.held.values);
      continue;
    }
    const std::uint64_t row_bytes = count_of(room) * dtype_size(plan.dtype);
    for (std::uint64_t row = 0; row < rows_in(cut); ++row)
      means_.reader.add_box(rows, cut.own_row + row, {origin, shapes_.real, room},
                            target_of(cut) + row * row_bytes, {}, streaming);
  }
}

void CutFinder::request_whole_rows(std::span<const std::size_t> cuts) {
  if (cuts.empty()) return;
  runs_.clear();
  std::uint64_t units = 0;
  for (const std::size_t index : cuts) {
    const Cut& cut = cuts_[index];
    runs_.push_back({cut.own_row, rows_in(cut), units});
    units += rows.units(cut.own_row, runs_.back().end_row());
  }
  std::byte* memory = means_.staging.take(rows.bytes(units));
  for (std::size_t run = 0; run < cuts.size(); ++run)
    cuts_[cuts[run]].held = rows.at(memory, units, runs_[run].place);
  // In the file's order, so that rows of one chunk share its decoding.
  std::ranges::sort(runs_, {}, &RowRun::first_row);
  means_.reader.add_rows(rows, rows.at(memory, units), runs_);
}

const std::byte* CutFinder::view(const Cut& cut, const RowShapes& shapes, Shape& array) const {
  array = cut.is_just_its_box ? shapes.real : shapes.whole;
  if (shapes.origin.empty() || cut.is_just_its_box) return cut.held.values;
  const std::uint32_t first = *rows.plan.holding.patch_axis;
  if (cut.region != nullptr) std::ranges::copy(cut.region->extent, array.begin() + first);
  std::uint64_t offset = 0;
  for (std::size_t axis = 0; axis < array.size(); ++axis) {
    const bool is_cut = cut.region != nullptr && axis - first < cut.region->origin.size();
    offset = offset * array[axis] + shapes.origin[axis] -
             (is_cut ? cut.region->origin[axis - first] : 0);
  }
  return cut.held.values + offset * dtype_size(rows.plan.held);
}

}  // namespace stoker
