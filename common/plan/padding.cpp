#include "common/plan/padding.hpp"

#include <fmt/format.h>
#include <cmath>
#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

[[noreturn]] void refuse_padding(const std::string& field, const std::string& cause) {
  throw SpecError(fmt::format("field \"{}\": {}", field, cause));
}

void pad_to_shape(const FieldSpec& spec, const Shape& shape, FieldPlan& field) {
  Shape& room = field.room;
  if (shape.size() > room.size()) {
    refuse_padding(
        spec.name,
        fmt::format(
            R"("ragged" is {}, but the largest row is {}. Give a shape with no more axes than that.)",
            format_shape(shape), format_shape(room)));
  }
  const auto& columns = spec.steps.get<Columns>();
  const auto channel_axis = columns ? channel_axis_of(spec, room) : std::nullopt;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const bool is_chosen =
        channel_axis == room.size() - 1 - axis && shape[axis] == columns->indices.size();
    if (is_chosen || shape[axis] == room[axis]) continue;
    room[axis] = shape[axis];
    field.padding.axes |= AxisSet{1} << axis;
  }
}

}  // namespace

void plan_padding(const FieldSpec& spec, const Shape& row, const std::optional<Patch>& patch,
                  FieldPlan& field) {
  field.room = row;
  field.padding = spec.padding;
  AxisSet& axes = field.padding.axes;
  if (const auto first = field.holding.patch_axis) {
    std::ranges::copy(patch->shape, field.room.begin() + *first);
    axes = ((AxisSet{1} << patch->shape.size()) - 1) << *first;
    return;
  }
  if (!spec.padding.ragged) {
    axes = 0;
    return;
  }
  if (row.empty())
    refuse_padding(spec.name,
                   R"(a row is a single value, so it can't be "ragged". Remove the key.)");
  axes = (axes | field.holding.varying) & ((AxisSet{1} << row.size()) - 1);
  pad_to_shape(spec, *spec.padding.ragged, field);
  // Rows that happen to be alike still have an extent.
  if (axes == 0 && (row.size() > 1 || !spec.steps.has_any<Columns>())) axes = 1;
  if (field.is_ragged() && spec.steps.has_any<Reshape>())
    refuse_padding(
        spec.name,
        R"(its batches differ in shape, so it has no "shape". Give "ragged" a shape to pad to.)");
}

std::optional<std::size_t> padded_channel_axis(const FieldSpec& spec, const FieldPlan& field) {
  const Shape& room = field.room;
  const auto from_last = channel_axis_of(spec, room);
  if (!from_last || field.padding.axes == 0) return from_last;
  const std::size_t axis = room.size() - 1 - *from_last;
  const RowRange padded = range_of(field.padding.axes);
  const bool has_columns = spec.steps.has_any<Columns>();
  if (has_columns ? axis < padded.first || axis >= padded.end
                  : (field.padding.axes >> axis & 1) == 0)
    return from_last;
  const auto& normalize = spec.steps.get<Normalize>();
  bool has_other_axis = false;
  for (std::size_t other = 0; other < room.size(); ++other)
    has_other_axis |= (field.padding.axes >> other & 1) == 0 && room[other] > 1;
  const bool is_unclear = normalize && normalize->mean.size() != 1 && has_other_axis;
  if (!has_columns && !is_unclear && !(normalize && spec.channel_axis)) return std::nullopt;
  refuse_padding(
      spec.name,
      fmt::format(
          R"(axis {} of a row of {} is padded or cut, so it has no channels. Set "channel_axis" to another, or to "none".)",
          axis, format_shape(room)));
}

Shape plan_info(const FieldSpec& spec, const std::optional<Patch>& patch, FieldPlan& field) {
  if (spec.awaits_statistics())
    refuse_padding(spec.name, R"("info" is not measured. Give "normalize" its "mean" and "std".)");
  if (field.info == Info::kCorner) {
    if (!patch) refuse_padding(spec.name, R"(only a "patch" has a "corner". Use "row".)");
    return {patch->shape.size()};
  }
  if (field.subject.empty()) return {};
  const FieldPlan& subject = field.subject.front();
  const RowRange axes = range_of(subject.padding.axes);
  if (axes.size() == 0 && !subject.is_windowed) {
    refuse_padding(
        spec.name,
        fmt::format(
            R"("{}" is never padded, so it has no extent or mask. Name a field that is "ragged", or in a window or a patch.)",
            spec.of));
  }
  Shape shape;
  if (subject.is_windowed && (field.info == Info::kMask || axes.size() > 0))
    shape.push_back(subject.selection.extent);
  if (field.info == Info::kExtent) {
    if (axes.size() > 1) shape.push_back(axes.size());
    return shape;
  }
  for (std::size_t axis = axes.first; axis < axes.end; ++axis) shape.push_back(subject.room[axis]);
  field.room = subject.room;
  field.padding = {.ragged = subject.padding.ragged, .axes = subject.padding.axes};
  if (field.is_ragged() && spec.steps.has_any<Reshape, Columns, Normalize>())
    refuse_padding(
        spec.name,
        R"(its batches differ in shape, so it has no "shape", "columns" or "normalize".)");
  return shape;
}

void require_fitting_fill(const FieldPlan& field) {
  const double fill = field.padding.fill;
  const DType dtype = field.part_dtype();
  const double values = std::exp2(8.0 * static_cast<double>(dtype_size(dtype)));
  bool fits = fill == std::floor(fill);
  switch (dtype_kind(dtype)) {
    case NumberKind::kBool: fits = fill == 0 || fill == 1; break;
    case NumberKind::kSigned: fits &= fill >= -values / 2 && fill < values / 2; break;
    case NumberKind::kUnsigned: fits &= fill >= 0 && fill < values; break;
    default:
      fits = dtype == DType::kFloat64 || !std::isfinite(fill) ||
             std::abs(fill) <=
                 (dtype == DType::kFloat16 ? 65504.0 : std::numeric_limits<float>::max());
  }
  if (fits) return;
  refuse_padding(field.name,
                 fmt::format(R"("fill" is {}, which doesn't fit {}. Give a "dtype" that holds it.)",
                             fill, dtype_name(field.dtype)));
}

}  // namespace stoker
