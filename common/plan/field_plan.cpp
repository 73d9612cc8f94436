#include "common/plan/field_plan.hpp"

#include <fmt/format.h>

#include <cmath>

#include "common/error.hpp"
#include "common/plan/padding.hpp"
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

FieldPlan plan_subject(const FieldSpec& spec, const Survey& survey,
                       const std::optional<Window>& window, std::span<const FieldSpec> fields) {
  const auto named = std::ranges::find(fields, spec.of, &FieldSpec::name);
  if (named == fields.end() || named->info) {
    throw SpecError(fmt::format(
        R"(field "{}": "of" is "{}", which is not the name of a field with data. Name one of "fields".)",
        spec.name, spec.of));
  }
  FieldSpec subject = *named;
  if (!window) subject.steps = subject.steps.with_only<Columns>();
  return plan_field(subject, survey, named - fields.begin(), window);
}

void require_leading_axes(const FieldPlan& field, const Survey& survey) {
  const FieldSurvey& found = survey.fields[*field.where];
  const Shape& shape = found.shape;
  const Shape& row = survey.fields[field.surveyed].shape;
  if (!found.is_complex && shape.size() <= field.room.size() &&
      std::equal(shape.begin(), shape.end(), row.begin()) &&
      (!found.holding.patch_axis || found.holding.patch_axis == field.holding.patch_axis))
    return;
  throw SpecError(fmt::format(
      R"(field "{}": a row is {}, but one of its "where" is {}. That must have the field's leading axes.)",
      field.name, format_shape(row), format_shape(shape)));
}

// A field that has one value for a whole window takes it at the row of `batch.indices`.
void plan_window(const FieldSpec& spec, const std::optional<Window>& window, FieldPlan& field) {
  if (!window) return;
  field.is_in_padded_window = window->is_padded();
  field.is_windowed = field.holding.is_windowed;
  if (field.is_windowed) {
    if (!spec.steps.has_any<WindowSteps>())
      field.steps.get<WindowSteps>() = WindowSteps{0, static_cast<std::int64_t>(window->length)};
    return;
  }
  field.selection.offset = window->before;
  if (!spec.steps.has_any<WindowSteps>()) return;
  throw SpecError(fmt::format(
      R"(field "{}": it has one value for a whole window, so no "steps". Remove the key.)",
      spec.name));
}

}  // namespace

DType FieldPlan::part_dtype() const {
  if (dtype_kind(dtype) != NumberKind::kComplex) return dtype;
  return dtype == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64;
}

Shape FieldPlan::shape_in(std::span<const std::uint64_t> batch_room) const {
  const RowRange axes = range_of(padding.axes);
  const std::size_t first = info ? subject.front().is_windowed : is_windowed + axes.first;
  Shape result = shape;
  for (std::size_t axis = axes.first; axis < axes.end; ++axis)
    result[first + axis - axes.first] = batch_room[axis];
  return result;
}

FieldPlan FieldPlan::as_held() const {
  return {.surveyed = surveyed,
          .held = held,
          .holding = holding,
          .row = row,
          .row_values = row_values,
          .cached_rows = cached_rows,
          .capacity = capacity,
          .held_bytes = held_bytes,
          .record_bytes = record_bytes,
          .record_offset = record_offset};
}

bool FieldPlan::is_read_in_place() const {
  return is_copy() && !refuses_missing && !where && !padding.cuts &&
         holding.form <= Form::kByArray && range_of(padding.axes).end <= holding.array_axes;
}

std::uint64_t FieldPlan::bytes_at_place(const Patch& patch) const {
  Shape others = row;
  std::fill_n(others.begin() + *holding.patch_axis, patch.shape.size(), 1);
  return saturating_product(element_count(others), dtype_size(held));
}

std::uint64_t FieldPlan::staged_bytes() const {
  if (!holding.is_in_files() || is_read_in_place()) return 0;
  const bool is_whole = holding.is_packed() && !holding.patch_axis;
  return saturating_product(selection.extent,
                            is_whole ? holding.packed_bytes(holding.most_units) : row_bytes());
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
  const std::uint64_t widened = is_widened ? saturating_product(values, sizeof(double)) : 0;
  if (is_plain()) return 2 * stored_sample_bytes() + widened;
  // It may be made dense, compact and narrower, and be mapped before it is padded.
  const bool is_reshaped =
      padding.axes > 1 || padding.cuts || holding.form == Form::kSparse || where;
  if (is_copy() && !refuses_missing && !where && holding.form != Form::kSparse) return 0;
  return (is_reshaped ? 3 * stored_sample_bytes() + sample_bytes() : stored_sample_bytes()) +
         widened;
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
                     const std::optional<Window>& window, Missing missing,
                     std::span<const FieldSpec> fields) {
  const FieldSurvey& found = survey.fields[surveyed];
  const Gaps gaps = spec.steps.get<Gaps>().value_or(
      Gaps{spec.steps.has_any<Normalize>() ? Missing::kError : missing});
  FieldPlan field{.name = found.name,
                  .surveyed = surveyed,
                  .held = found.dtype,
                  .holding = found.holding,
                  .row = found.shape,
                  .gap = gap_of(spec, found, gaps),
                  .where = found.where,
                  .info = spec.info,
                  .steps = spec.steps,
                  .needs_library = found.needs_library};
  Steps& steps = field.steps;
  plan_window(spec, window, field);
  steps.get<Gaps>() = field.can_be_missing() ? std::optional(gaps) : std::nullopt;
  if (spec.info) {
    if (!spec.of.empty()) field.subject = {plan_subject(spec, survey, window, fields)};
    field.row = plan_info(spec, survey.patch, field);
    field.channel_axis = channel_axis_of(spec, field.row);
  } else {
    plan_padding(spec, {field.row.begin(), field.row.end() - (found.is_complex ? 1 : 0)},
                 survey.patch, field);
    field.channel_axis = padded_channel_axis(spec, field);
  }
  const Shape& row = spec.info ? field.row : field.room;
  field.row_values = field.holding.patch_axis
                         ? saturating_product(element_count(row), found.is_complex ? 2 : 1)
                         : element_count(field.row);
  if (field.where) require_leading_axes(field, survey);

  SampleType type{.field = spec,
                  .window = window,
                  .row = row,
                  .shape = row,
                  .dtype = dtype_unless_said(spec, found, gaps),
                  .channel_axis = field.channel_axis,
                  .selection = field.selection,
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
  require_fitting_fill(field);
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

FieldPlan plan_validity(const FieldPlan& owner, const Survey& survey) {
  FieldPlan field = plan_field({.name = owner.name}, survey, *owner.where, std::nullopt);
  field.selection = owner.selection;
  field.product = Product::kNonzero;
  field.shape = {0};  // nothing is delivered
  return field;
}

}  // namespace stoker
