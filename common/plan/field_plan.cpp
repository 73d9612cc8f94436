#include "common/plan/field_plan.hpp"

#include <fmt/core.h>

#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

[[noreturn]] void refuse(const FieldPlan& field, const std::string& cause) {
  throw SpecError(fmt::format("field \"{}\": {}", field.name, cause));
}

void plan_columns(const FieldSpec& spec, FieldPlan& field) {
  if (spec.columns.empty()) return;
  if (field.shape.empty())
    refuse(field, R"(a row is a single value, so it has no "columns". Remove the key.)");
  const auto width = static_cast<std::int64_t>(field.stored_width);
  for (const std::int64_t column : spec.columns) {
    if (column < -width || column >= width) {
      refuse(field, fmt::format(R"("columns" has {}, but the last axis has {}. Count from 0.)",
                                column, width));
    }
    field.columns.push_back(column < 0 ? column + width : column);
  }
  field.shape.back() = field.columns.size();
}

void plan_steps(const FieldSpec& spec, const std::optional<Window>& window, FieldPlan& field) {
  if (!window) {
    if (spec.steps)
      refuse(field, R"("steps" counts within a "window", and there is none. Add one.)");
    return;
  }
  const auto length = static_cast<std::int64_t>(window->length);
  const auto [first, second] = spec.steps.value_or(std::pair(std::int64_t{0}, length));
  const std::int64_t start = first < 0 ? first + length : first;
  const std::int64_t stop = second < 0 ? second + length : second;
  if (start < 0 || stop <= start || stop > length) {
    refuse(
        field,
        fmt::format(
            R"("steps" [{}, {}] is no part of a window of {}. Give [start, stop] within [0, {}].)",
            first, second, length, length));
  }
  field.first_step = start;
  field.steps = stop - start;
  field.shape.insert(field.shape.begin(), field.steps);
}

std::vector<double> along_last_axis(const std::vector<double>& given, const char* key,
                                    const FieldPlan& field) {
  if (given.size() == field.width()) return given;
  if (given.size() != 1) {
    refuse(
        field,
        fmt::format(
            R"("normalize" has {} values for "{}", but the last axis has {}. Give that many, or one.)",
            given.size(), key, field.width()));
  }
  std::vector<double> repeated(field.width(), given.front());
  return repeated;
}

void plan_values(const FieldSpec& spec, const FieldSurvey& found, Missing missing,
                 FieldPlan& field) {
  const bool is_float = dtype_kind(found.dtype) == NumberKind::kFloat;
  missing = spec.missing.value_or(spec.normalize ? Missing::kError : missing);
  field.refuses_missing = is_float && missing == Missing::kError;
  field.one_hot = spec.one_hot.value_or(0);
  if (spec.one_hot) field.shape.push_back(*spec.one_hot);
  const bool is_computed = spec.has_arithmetic() || spec.one_hot || found.is_unpacked;
  field.dtype = spec.dtype.value_or(is_computed ? DType::kFloat32 : found.dtype);
  if (dtype_kind(field.dtype) == NumberKind::kComplex) {
    refuse(field, R"(its values are real, so "dtype" can't be complex. Choose a real type.)");
  }
  Conversion& conversion =
      field.conversion = {.from = found.dtype,
                          .to = spec.one_hot ? DType::kInt64 : field.dtype,
                          .fills_missing = is_float && missing == Missing::kFill,
                          .fill = spec.fill,
                          .scales = spec.scale || spec.offset,
                          .scale = spec.scale.value_or(1),
                          .offset = spec.offset.value_or(0)};
  if (!spec.normalize || spec.awaits_statistics()) return;
  conversion.mean = along_last_axis(spec.normalize->mean, "mean", field);
  conversion.deviation = along_last_axis(spec.normalize->deviation, "std", field);
}

// It is held and converted as pairs of floats.
void plan_complex_values(const FieldSpec& spec, const FieldSurvey& found, Missing missing,
                         FieldPlan& field) {
  field.dtype = spec.dtype.value_or(*dtype_of(NumberKind::kComplex, 2 * dtype_size(found.dtype)));
  if (spec.has_arithmetic() || spec.one_hot || !spec.columns.empty() ||
      spec.missing == Missing::kFill || dtype_kind(field.dtype) != NumberKind::kComplex) {
    refuse(
        field,
        R"(its values are complex, and these keys are for real ones. Take the parts with "member": ["r", "i"].)");
  }
  field.refuses_missing = spec.missing.value_or(missing) == Missing::kError;
  field.conversion = {found.dtype, *dtype_of(NumberKind::kFloat, dtype_size(field.dtype) / 2)};
  field.shape.pop_back();
}

}  // namespace

FieldPlan plan_field(const FieldSpec& spec, const Survey& survey, std::uint32_t surveyed,
                     const std::optional<Window>& window, Missing missing) {
  const FieldSurvey& found = survey.fields[surveyed];
  FieldPlan field{.name = found.name,
                  .surveyed = surveyed,
                  .row_values = element_count(found.shape),
                  .stored_width = found.shape.empty() ? 1 : found.shape.back(),
                  .shape = found.shape,
                  .needs_library = found.needs_library};
  if (!found.is_complex) plan_columns(spec, field);
  plan_steps(spec, window, field);
  (found.is_complex ? plan_complex_values : plan_values)(spec, found, missing, field);
  if (spec.shape && element_count(*spec.shape) != element_count(field.shape)) {
    refuse(
        field,
        fmt::format(
            R"("shape" {} has {} values, but a sample of "{}" is {}, which has {}. Give a shape of that size, without the batch axis.)",
            format_shape(*spec.shape), format_count(element_count(*spec.shape)), found.dataset,
            format_shape(field.shape), format_count(element_count(field.shape))));
  }
  field.shape = spec.shape.value_or(field.shape);
  return field;
}

}  // namespace stoker
