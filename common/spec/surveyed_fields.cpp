#include "common/spec/surveyed_fields.hpp"

#include <fmt/format.h>
#include <algorithm>
#include "common/error.hpp"

namespace stoker {
namespace {

// A path is read as its owner is.
FieldSpec mask_of(const FieldSpec& owner, const StreamSpec& spec) {
  const FieldSpec& reference = owner.where.front();
  FieldSpec mask = field_meant_by(reference, spec.fields);
  if (mask.name.empty()) {
    mask.files = owner.files;
    mask.axis = owner.axis;
    mask.part_axis = owner.part_axis;
    mask.per = owner.per;
    mask.offsets = owner.offsets;
  }
  if (mask.info || !mask.stacked.empty() || mask.steps.has_any<Columns, Scale, Normalize>()) {
    throw SpecError(fmt::format(
        R"(field "{}": "where" goes by values as they are stored. Give it one dataset or member, without "info", "columns" or arithmetic.)",
        owner.name));
  }
  mask.name = owner.name + ".where";
  mask.use = Use::kNumbers;
  mask.classes.reset();
  return mask;
}

// Lists the further layers of a field that stacks datasets, and its `where`.
void add_servants(const FieldSpec& owner, std::size_t place, std::size_t owners,
                  const StreamSpec& spec, std::vector<SurveyedField>& serving) {
  const auto add = [&](FieldSpec keys, SurveyedField::Service service) {
    SurveyedField& added =
        serving.emplace_back(surveyed_field(std::move(keys), spec.samples.patch));
    added.may_differ |= owner.padding.ragged.has_value();
    added.service = service;
    added.places_after_owner = owners + serving.size() - 1 - place;
  };
  for (std::size_t layer = 1; layer < owner.stacked.size(); ++layer) {
    FieldSpec keys = owner;
    keys.dataset = owner.stacked[layer];
    keys.stacked = {keys.dataset};
    add(std::move(keys), SurveyedField::Service::kLayer);
  }
  if (!owner.where.empty()) add(mask_of(owner, spec), SurveyedField::Service::kWhere);
}

void cut_into_patches(SurveyedField& field) {
  FieldSpec& keys = field.keys;
  if (keys.dataset.find('*') != std::string::npos || keys.padding.ragged || !keys.offsets.empty()) {
    throw SpecError(fmt::format(
        R"(field "{}": a "patch" is cut from one array of each part, so it has no "*", "ragged" or "offsets". Name the arrays' groups in "parts".)",
        keys.name));
  }
  field.patch_axis = std::exchange(keys.axis, 0);
  field.may_differ = true;
}

}  // namespace

SurveyedField surveyed_field(FieldSpec field, const std::optional<Patch>& patch) {
  const std::optional<Cast> cast = field.steps.get<Cast>();
  SurveyedField surveyed{.wants_doubles = field.steps.has_any<Scale, Normalize>() ||
                                          (cast && cast->dtype == DType::kFloat64),
                         .wants_integers = cast && dtype_kind(cast->dtype) < NumberKind::kFloat,
                         .may_differ = field.padding.ragged.has_value()};
  field.steps = {};
  field.where.clear();
  FieldSpec& keys = surveyed.keys = std::move(field);
  if (patch && surveyed.has_rows()) cut_into_patches(surveyed);
  keys.padding = {.axes = keys.padding.ragged ? keys.padding.axes : 0};
  if (!surveyed.patch_axis && keys.per == Per::kRow) return surveyed;
  surveyed.rows_are_parts = keys.part_axis.has_value();
  surveyed.is_whole = !surveyed.rows_are_parts;
  keys.axis = std::exchange(keys.part_axis, std::nullopt).value_or(0);
  return surveyed;
}

ChoosingFields choosing_fields(const StreamSpec& spec) {
  ChoosingFields choosing;
  const auto add = [&](const std::optional<FieldSpec>& reference, const char* key, Use use) {
    if (!reference) return std::optional<std::size_t>();
    FieldSpec& field = choosing.fields.emplace_back(field_meant_by(*reference, spec.fields));
    field.name = key;
    field.padding.fill = 0;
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
  if (samples.window || (!samples.split.empty() && samples.what_is_split() != SplitBy::kParts))
    choosing.group = add(samples.group, "group", Use::kLabels);
  choosing.sample_by = samples.balance ? add(samples.balance, "balance", Use::kLabels)
                                       : add(samples.weights, "weights", Use::kNumbers);
  choosing.foreground = add(samples.foreground, "foreground", Use::kNumbers);
  return choosing;
}

SurveyRequest survey_request(const StreamSpec& spec) {
  const bool is_across = spec.samples.window && spec.samples.window->is_across;
  SurveyRequest request{.directory = spec.directory,
                        .files = spec.files,
                        .parts = spec.parts,
                        .patch = spec.samples.patch,
                        .sort = spec.sort,
                        .relies_on_order = is_across,
                        .runs_across_parts = is_across,
                        .joins_by_position = spec.joins_by_position,
                        .is_of_first_edition = spec.is_of_first_edition,
                        .takes_every_row = !spec.samples.has_rows() && spec.samples.split.empty(),
                        .memory_bytes = spec.memory_bytes};
  const std::vector<FieldSpec> choosing = choosing_fields(spec).fields;
  const std::size_t owners = spec.fields.size() + choosing.size();
  for (std::size_t place = 0; place < owners; ++place) {
    const bool is_delivered = place < spec.fields.size();
    FieldSpec field = is_delivered ? spec.fields[place] : choosing[place - spec.fields.size()];
    field.is_of_first_edition = spec.is_of_first_edition;
    const auto has_no_parts = [](const std::string& file) { return file.ends_with(".npy"); };
    if (!spec.parts.empty() && std::ranges::any_of(field.files, has_no_parts))
      field.dataset.insert(0, "/");
    add_servants(field, place, owners, spec, request.serving);
    (is_delivered ? request.delivered : request.choosing)
        .push_back(surveyed_field(std::move(field), request.patch));
  }
  for (const auto* fields : {&request.delivered, &request.choosing, &request.serving}) {
    for (const SurveyedField& field : *fields)
      request.relies_on_order |= field.keys.has_values_by_row();
  }
  return request;
}

}  // namespace stoker
