// The shape that a field's rows are padded or cut to, and the facts that `info` gives of that.
#pragma once

#include <bit>
#include "common/plan/field_plan.hpp"

namespace stoker {

// From the first axis of a set to its last.
inline RowRange range_of(AxisSet axes) {
  if (axes == 0) return {};
  return {static_cast<std::uint64_t>(std::countr_zero(axes)),
          static_cast<std::uint64_t>(std::bit_width(axes))};
}

// Sets `room` and `padding`, given `holding` and a row's largest shape.
void plan_padding(const FieldSpec& spec, const Shape& row, const std::optional<Patch>& patch,
                  FieldPlan& field);

// As channel_axis_of. Where the last axis is padded, there is one channel unless the field says.
std::optional<std::size_t> padded_channel_axis(const FieldSpec& spec, const FieldPlan& field);

// Given `info` and `subject`, returns the fact's shape, and takes over a mask's padding.
Shape plan_info(const FieldSpec& spec, const std::optional<Patch>& patch, FieldPlan& field);

// Once the field's type is known.
void require_fitting_fill(const FieldPlan& field);

}  // namespace stoker
