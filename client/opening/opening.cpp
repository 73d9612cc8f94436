#include "client/opening/opening.hpp"

#include <algorithm>

#include <fmt/format.h>
#include "client/opening/statistics.hpp"
#include "client/running/indexing.hpp"
#include "common/arithmetic.hpp"
#include "common/error.hpp"
#include "common/plan/planner.hpp"
#include "common/protocol/documents.hpp"
#include "common/spec/surveyed_fields.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

std::vector<FieldPlan> plan_fields(const StreamSpec& spec, const Survey& survey) {
  std::vector<FieldPlan> fields;
  fields.reserve(spec.fields.size());
  for (const FieldSpec& field : spec.fields) {
    fields.push_back(
        plan_field(field, survey, fields.size(), spec.samples.window, spec.missing, spec.fields));
  }
  return fields;
}

// Reading would refuse them too, but perhaps hours later.
void require_room_for_rows(const StreamSpec& spec, const Survey& survey, const FieldPlan& field) {
  const SampleSpec& samples = spec.samples;
  if (!field.padding.ragged || field.padding.cuts || field.info || samples.has_rows() ||
      !samples.split.empty() || samples.window || samples.is_weighted())
    return;
  const Shape largest(field.row.begin(), field.row.begin() + std::ssize(field.room));
  if (std::ranges::equal(largest, field.room, std::less_equal())) return;
  throw DataError(fmt::format(
      R"("{}" has rows of up to {}, larger than the "ragged" shape of field "{}". Raise that, or set "cut" to true.)",
      survey.fields[field.surveyed].dataset, format_shape(largest), field.name));
}

std::uint32_t surveying_workers(const Crew& crew, const StreamSpec& spec) {
  // They get half of `memory`, and what they find the rest.
  constexpr std::uint64_t kBytesForEach = 32 * kMiB;
  const std::uint32_t wanted = spec.workers.value_or(std::clamp(crew.usable_cores(), 2U, 16U));
  return std::max<std::uint64_t>(
      1, std::min<std::uint64_t>(wanted, spec.memory_bytes / 2 / kBytesForEach));
}

void identify_data(Crew& crew, const Survey& survey) {
  std::uint64_t bytes = 0;
  for (const FieldSurvey& field : survey.fields) {
    bytes +=
        std::min(kLeastSharedBytes, saturating_product(field.mean_row_bytes(), field.holding.rows));
  }
  if (!Sharing::is_wanted() || bytes < kLeastSharedBytes) return;
  crew.run(WorkKind::kIdentify);
  crew.sharing.identities = read_identities(crew.segment(kReportSegment));
  empty_segment(crew.segment(kReportSegment));
}

}  // namespace

void start_surveying(Crew& crew, const StreamSpec& spec) {
  write_request(crew.segment(kBriefSegment), survey_request(spec));
  crew.start(1, "opening");
}

Survey run_survey(Crew& crew, const StreamSpec& spec) {
  crew.run(WorkKind::kSurvey);
  Survey survey = read_survey(crew.segment(kReportSegment));
  if (const std::uint32_t shares = survey.shares_to_do; shares > 0) {
    // Whatever "workers" says, since these hardly compute.
    const std::uint32_t openers =
        survey.is_distant ? workers_for_distant_shares(shares, spec.memory_bytes / 2) : 0;
    crew.start(std::clamp(surveying_workers(crew, spec), openers, shares), "opening");
    crew.run(WorkKind::kSurveyShare, shares);
    crew.start(1, "opening");
    crew.run(WorkKind::kMergeSurvey);
    survey = read_survey(crew.segment(kReportSegment));
    crew.allocate(kFindingsSegment, 0);
  }
  empty_segment(crew.segment(kReportSegment));
  return survey;
}

Opening open_stream(Crew& crew, StreamSpec spec, Measuring measuring) {
  Survey survey = run_survey(crew, spec);
  if (spec.fields.empty()) {
    const std::size_t delivered =
        survey.fields.size() - survey.serving_fields - choosing_fields(spec).fields.size();
    for (const FieldSurvey& field : std::span(survey.fields).first(delivered)) {
      spec.fields.push_back({field.name, field.dataset});
    }
  }
  for (FieldSpec& field : spec.fields) field.is_of_first_edition = spec.is_of_first_edition;
  // A wrong key is found before any long pass.
  for (const FieldPlan& field : plan_fields(spec, survey))
    require_room_for_rows(spec, survey, field);

  identify_data(crew, survey);
  const Surveyed surveyed{crew, spec, survey};
  SampleChoice choice = choose_samples(surveyed);
  const auto plan = [&] {
    return make_plan(spec, survey, choice.samples.summary, plan_fields(spec, survey),
                     crew.usable_cores());
  };
  Plan planned = plan();
  if (measuring == Measuring::kDo &&
      std::ranges::any_of(spec.fields, &FieldSpec::awaits_statistics)) {
    spec.fields = measure_statistics(surveyed, choice.rows);
    planned = plan();
  }
  planned.warnings.insert(planned.warnings.end(), survey.warnings.begin(), survey.warnings.end());
  planned.warnings.insert(planned.warnings.end(), choice.warnings.begin(), choice.warnings.end());
  return {std::move(spec), std::move(survey), std::move(choice), std::move(planned)};
}

}  // namespace stoker
