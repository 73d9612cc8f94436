#include "loader_worker/steps/sample_geometry.hpp"

#include <fmt/format.h>
#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker {

SampleGeometry::SampleGeometry(const Plan& plan, const SampleMap& samples, const Parts& parts)
    : plan_(plan), samples_(samples), parts_(parts) {
  if (plan.patch) corners_.emplace(*plan.patch, parts, plan.seed, samples.centres());
}

void SampleGeometry::begin(std::uint64_t pass, std::span<const std::uint64_t> sample_rows) {
  pass_ = pass;
  rows_ = sample_rows;
  series_.resize(rows_.size());
  for (std::size_t sample = 0; sample < rows_.size(); ++sample)
    series_[sample] = samples_.series_of(rows_[sample]);
}

std::span<const StepRun> SampleGeometry::steps_of(const FieldPlan& field, std::size_t sample) {
  using Kind = StepRun::Kind;
  const Selection& selection = field.selection;
  const Window& window = plan_.samples.window;
  if (const auto start = start_of_whole(selection, sample); start && selection.step == 1) {
    steps_.resize(1);
    steps_.front() = {Kind::kReal, 0, selection.extent, *start};
    return steps_;
  }
  const std::uint64_t sample_row = rows_[sample];
  const RowRange series = series_[sample];
  const Kind outside = field.padding.repeats_edge ? Kind::kEdge : Kind::kPadding;
  // Counted from `before` rows earlier, so that none is negative.
  const std::uint64_t start = selection.row(sample_row);
  const auto steps_before = [&](std::uint64_t row) {
    const std::uint64_t rows = std::max(row + window.before, start) - start;
    return std::min(selection.step == 1 ? rows : divide_up(rows, selection.step), selection.extent);
  };
  const std::uint64_t first = steps_before(series.first);
  const std::uint64_t end = steps_before(series.end);
  steps_.clear();
  if (first > 0) steps_.push_back({outside, 0, first, series.first});
  const std::uint64_t together = selection.step == 1 ? end - first : 1;
  for (std::uint64_t step = first; step < end; step += together)
    steps_.push_back(
        {Kind::kReal, step, together, selection.row(sample_row, step) - window.before});
  if (end < selection.extent)
    steps_.push_back({outside, end, selection.extent - end, series.end - 1});
  return steps_;
}

const Shape& SampleGeometry::corner_of(std::uint64_t row) {
  if (pass_and_row_of_corner_ != std::pair(pass_, row))
    corners_->find(parts_.holding(row), row, pass_, corner_);
  pass_and_row_of_corner_ = {pass_, row};
  return corner_;
}

void SampleGeometry::find_shapes(const FieldRows& field, std::uint64_t row, std::uint64_t own_row,
                                 RowShapes& shapes) {
  const FieldPlan& plan = field.plan;
  field.find_shape(own_row, shapes.whole);
  shapes.real = shapes.whole;
  shapes.origin.clear();
  if (const auto first = plan.holding.patch_axis) {
    shapes.origin.resize(shapes.whole.size());
    std::ranges::copy(corner_of(row), shapes.origin.begin() + *first);
    for (std::size_t axis = 0; axis < plan.room.size(); ++axis)
      shapes.real[axis] = std::min(shapes.whole[axis] - shapes.origin[axis], plan.room[axis]);
    return;
  }
  for (std::size_t axis = 0; axis < plan.room.size(); ++axis) {
    if (shapes.real[axis] <= plan.room[axis]) continue;
    shapes.real[axis] = plan.room[axis];
    if (plan.padding.cuts) continue;
    const auto [subject, stored_row] = field.describe(own_row);
    throw DataError(fmt::format(
        R"({} is {} in row {}, larger than the "ragged" shape of field "{}". Raise that, or set "cut" to true.)",
        subject, format_shape(Extents(shapes.whole).first(plan.room.size())),
        format_count(stored_row), plan.name));
  }
}

void SampleGeometry::find_room(const FieldRows& field, Shape& room) {
  if (field.is_one_list()) {
    for (const std::uint64_t row : rows_) room[0] = std::max(room[0], field.list_of(row).size());
    return;
  }
  for (const std::uint64_t row : rows_) field.foresee(row);
  for (std::size_t sample = 0; sample < rows_.size(); ++sample) {
    for (const StepRun& run : steps_of(field.plan, sample)) {
      const std::uint64_t rows = run.kind == StepRun::Kind::kReal   ? run.steps
                                 : run.kind == StepRun::Kind::kEdge ? 1
                                                                    : 0;
      for (std::uint64_t row = run.row; row < run.row + rows; ++row) {
        field.find_shape(field.own_row(row, parts_), shapes_.whole);
        for (std::size_t axis = 0; axis < room.size(); ++axis)
          room[axis] = std::max(room[axis], shapes_.whole[axis]);
      }
    }
  }
}

}  // namespace stoker
