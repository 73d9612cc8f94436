#include "common/spec/surveyed_fields.hpp"

#include <algorithm>

namespace stoker {
namespace {

SurveyedField without_steps(FieldSpec field) {
  const std::optional<Cast> cast = field.steps.get<Cast>();
  const bool wants_doubles =
      field.steps.has_any<Scale, Normalize>() || (cast && cast->dtype == DType::kFloat64);
  const bool wants_integers = cast && dtype_kind(cast->dtype) < NumberKind::kFloat;
  field.steps = {};
  return {std::move(field), wants_doubles, wants_integers};
}

}  // namespace

ChoosingFields choosing_fields(const StreamSpec& spec) {
  ChoosingFields choosing;
  const auto add = [&](const std::optional<FieldSpec>& reference, const char* key, Use use) {
    if (!reference) return std::optional<std::size_t>();
    const auto named = std::ranges::find(spec.fields, reference->dataset, &FieldSpec::name);
    FieldSpec& field = choosing.fields.emplace_back(
        reference->name.empty() && named != spec.fields.end() ? *named : *reference);
    field.name = key;
    field.use = use;
    field.is_of_first_edition = spec.is_of_first_edition;
    if (!field.treats_gaps_by(Missing::kFill)) field.steps.get<Gaps>().reset();
    if (use == Use::kLabels) {
      field.steps = field.steps.with_only<Columns, WindowSteps, Gaps>();
    } else {
      field.steps = field.steps.with_only<Columns, WindowSteps, Gaps, Scale>();
      field.steps.get<Cast>() = Cast{DType::kFloat64};
    }
    return std::optional(choosing.fields.size() - 1);
  };
  const SampleSpec& samples = spec.samples;
  choosing.row_mask = add(samples.row_mask, "rows", Use::kNumbers);
  // Groups matter only to windows and to splits.
  if (samples.window || !samples.split.empty())
    choosing.group = add(samples.group, "group", Use::kLabels);
  choosing.sample_by = samples.balance ? add(samples.balance, "balance", Use::kLabels)
                                       : add(samples.weights, "weights", Use::kNumbers);
  return choosing;
}

SurveyRequest survey_request(const StreamSpec& spec) {
  SurveyRequest request{.directory = spec.directory,
                        .files = spec.files,
                        .sort = spec.sort,
                        .joins_by_position = spec.joins_by_position,
                        .is_of_first_edition = spec.is_of_first_edition,
                        .takes_every_row = !spec.samples.has_rows() && spec.samples.split.empty(),
                        .memory_bytes = spec.memory_bytes};
  for (const FieldSpec& field : spec.fields) {
    request.delivered.push_back(without_steps(field));
    request.delivered.back().keys.is_of_first_edition = spec.is_of_first_edition;
  }
  for (const FieldSpec& field : choosing_fields(spec).fields)
    request.choosing.push_back(without_steps(field));
  return request;
}

}  // namespace stoker
