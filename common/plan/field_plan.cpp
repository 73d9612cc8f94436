#include "common/plan/field_plan.hpp"

#include <fmt/core.h>

#include <cmath>

#include "common/error.hpp"
#include "common/steps/sample_type.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

// Class -1 and a label's gap are values like any other, where gaps are kept.
std::optional<std::int64_t> gap_of(const FieldSpec& spec, const FieldSurvey& found,
                                   const Gaps& gaps) {
  const bool is_treated = spec.use == Use::kLabels
                              ? spec.treats_gaps_by(Missing::kFill)
                              : gaps.treatment != Missing::kKeep || spec.steps.has_any<OneHot>();
  return (found.classes || spec.use == Use::kLabels) && !is_treated ? std::nullopt : found.gap;
}

DType dtype_unless_said(const FieldSpec& spec, const FieldSurvey& found, const Gaps& gaps) {
  if (found.is_complex) return *dtype_of(NumberKind::kComplex, 2 * dtype_size(found.dtype));
  // Integers become floats only to show their gaps.
  const bool stays_whole = found.gap && gaps.treatment != Missing::kKeep &&
                           gaps.fill == std::floor(gaps.fill) &&
                           (gaps.fill >= 0 || dtype_kind(found.dtype) == NumberKind::kSigned);
  if (stays_whole || spec.use == Use::kLabels) return found.dtype;
  return found.usual_dtype.value_or(found.dtype);
}

}  // namespace

DType FieldPlan::part_dtype() const {
  if (dtype_kind(dtype) != NumberKind::kComplex) return dtype;
  return dtype == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64;
}

std::uint64_t FieldPlan::table_bytes() const {
  constexpr std::uint64_t kBytesForEachField = 1024;
  std::uint64_t numbers = steps.has_any<Columns>() ? channels.count : 0;
  if (product == Product::kMoments) {
    numbers += 4 * channels.count;
  } else if (steps.has_any<Normalize>()) {
    const bool is_spelt_out = channels.stride < kLeastChannelTable && channels.count > 1;
    numbers += 2 * channels.count;
    numbers += is_spelt_out ? 2 * (channels.count * channels.stride + 8 * kLeastChannelTable)
                            : 2 * channels.count;
  }
  return kBytesForEachField + saturating_product(numbers, sizeof(double));
}

std::uint64_t FieldPlan::scratch_bytes() const {
  const bool is_widened = product == Product::kMoments || steps.has_any<OneHot>();
  const std::uint64_t values = saturating_product(row_values, selection.extent);
  return 2 * stored_sample_bytes() + (is_widened ? values * sizeof(double) : 0);
}

std::optional<std::size_t> channel_axis_of(const FieldSpec& spec, const Shape& row) {
  if (spec.channel_axis == FieldSpec::kNoAxis || (!spec.channel_axis && row.empty())) return {};
  const std::int64_t axis = spec.channel_axis.value_or(-1);
  const std::int64_t rank = std::ssize(row);
  if (axis >= -rank && axis < rank) return rank - 1 - (axis + rank) % rank;
  throw SpecError(fmt::format(
      R"(field "{}": a row is {}, so "channel_axis" can't be {}. Count from 0, without the sample axis.)",
      spec.name, format_shape(row), axis));
}

FieldPlan plan_field(const FieldSpec& spec, const Survey& survey, std::uint32_t surveyed,
                     const std::optional<Window>& window, Missing missing) {
  const FieldSurvey& found = survey.fields[surveyed];
  const Gaps gaps = spec.steps.get<Gaps>().value_or(
      Gaps{spec.steps.has_any<Normalize>() ? Missing::kError : missing});
  FieldPlan field{.name = found.name,
                  .surveyed = surveyed,
                  .held = found.dtype,
                  .row_values = element_count(found.shape),
                  .gap = gap_of(spec, found, gaps),
                  .steps = spec.steps,
                  .needs_library = found.needs_library};
  Steps& steps = field.steps;
  if (window && !steps.has_any<WindowSteps>())
    steps.get<WindowSteps>() = WindowSteps{0, static_cast<std::int64_t>(window->length)};
  steps.get<Gaps>() = field.can_be_missing() ? std::optional(gaps) : std::nullopt;

  const Shape row(found.shape.begin(), found.shape.end() - (found.is_complex ? 1 : 0));
  SampleType type{.field = spec,
                  .window = window,
                  .row = row,
                  .shape = row,
                  .dtype = dtype_unless_said(spec, found, gaps),
                  .channel_axis = channel_axis_of(spec, row),
                  .is_complex = found.is_complex};
  field.channels = type.channels();
  steps.for_each([&](auto& step) {
    if (step) step->plan(type);
  });
  if (const auto& columns = steps.get<Columns>()) field.channels.count = columns->indices.size();

  field.selection = type.selection;
  field.dtype = type.dtype;
  field.shape = type.shape;
  field.is_changed = type.is_changed;
  const bool has_room_for_gaps =
      !field.gap || (dtype_kind(field.dtype) == NumberKind::kFloat && !steps.has_any<OneHot>());
  field.refuses_missing =
      field.can_be_missing() && (gaps.treatment == Missing::kError ||
                                 (gaps.treatment == Missing::kKeep && !has_room_for_gaps));
  if (found.is_scaled || steps.has_any<Scale, Normalize>()) {
    field.rounding = Rounding::kAlways;
  } else if (field.gap && !steps.has_any<Cast, OneHot>()) {
    field.rounding = Rounding::kNever;
  }
  return field;
}

}  // namespace stoker
