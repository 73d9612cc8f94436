#include "client/opening/stream.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "client/opening/inherited_rows.hpp"
#include "client/opening/opening.hpp"
#include "client/running/pipeline.hpp"
#include "common/protocol/diagnosis.hpp"
#include "common/spec/ranks.hpp"

namespace stoker {
namespace {

StreamSpec resolve_spec(StreamSpec spec, const Survey& survey, const Plan& plan, CpuList cpus) {
  spec.files = survey.files;
  for (std::size_t index = 0; index < spec.fields.size(); ++index) {
    FieldSpec& field = spec.fields[index];
    field.files = survey.fields[index].files;
    field.classes = survey.fields[index].classes;
    field.meaning = survey.fields[index].meaning;
    field.padding.axes = plan.fields[index].padding.axes;
    if (!plan.fields[index].is_ragged())
      field.steps.get<Reshape>() = Reshape{plan.fields[index].shape};
    field.steps.get<Cast>() = Cast{plan.fields[index].dtype};
  }
  if (plan.order == Order::kGlobal) spec.shuffle = Shuffle::kGlobal;
  if (plan.order == Order::kPooled) spec.shuffle = Shuffle::kPooled;
  if (plan.steps_per_epoch > 0) spec.steps_per_epoch = plan.steps_per_epoch;
  if (spec.workers != 0U) spec.workers = plan.workers;
  spec.prefetch = plan.prefetch;
  spec.cpus = std::move(cpus);
  return spec;
}

RowRange rows_of(const ArrayRows& dataset) {
  return {dataset.first_row, dataset.first_row + dataset.rows};
}

// The boxes of one part share their values.
RowSet whole_parts_of(const RowSet& rows, const Survey& survey) {
  const std::vector<std::uint64_t>& starts = survey.parts.starts;
  RowSet::Builder whole;
  for (std::size_t part = 0; part + 1 < starts.size(); ++part) {
    if (rows.count_before(starts[part + 1]) > rows.count_before(starts[part]))
      whole.add({starts[part], starts[part + 1]});
  }
  return std::move(whole).finish();
}

// Sorted by key, each once.
std::vector<ArrayRows> delivered_parts(const Stream& stream) {
  std::vector<ArrayRows> parts;
  for (const FieldSurvey& field : std::span(stream.survey().fields).first(stream.fields().size()))
    parts.insert(parts.end(), field.parts.begin(), field.parts.end());
  const auto place = [](const ArrayRows& part) {
    return std::tuple(part.key, part.first_row, part.rows);
  };
  std::ranges::sort(parts, {}, place);
  parts.erase(std::ranges::unique(parts, {}, place).begin(), parts.end());
  return parts;
}

}  // namespace

struct Stream::State {
  State(std::shared_ptr<DaemonLink> daemon, const StreamSpec& keys, StreamOptions options)
      : crew(std::move(daemon), keys, std::move(options)) {}

  Crew crew;
  Survey survey;
  RowSet rows;
  StreamSpec spec;
  std::vector<FieldInfo> fields;
  std::optional<Pipeline> pipeline;
};

Stream::Stream(std::shared_ptr<DaemonLink> daemon, StreamSpec spec, StreamOptions options) {
  resolve_ranks(spec);
  settle_inherited_rows(daemon, spec, options);
  state_ = std::make_unique<State>(std::move(daemon), spec, std::move(options));
  start_surveying(state_->crew, spec);
  Opening opening = open_stream(state_->crew, std::move(spec), Measuring::kDo);
  const Pipeline& pipeline =
      state_->pipeline.emplace(state_->crew, opening.survey, std::move(opening.plan),
                               std::move(opening.choice.samples), kRunningStage);
  state_->spec =
      resolve_spec(std::move(opening.spec), opening.survey, pipeline.plan(), pipeline.cpus());
  state_->survey = std::move(opening.survey);
  state_->rows = state_->survey.patch ? whole_parts_of(opening.choice.rows, state_->survey)
                                      : std::move(opening.choice.rows);
  for (const FieldPlan& field : pipeline.plan().delivered())
    state_->fields.push_back({field.name, field.dtype, field.shape, field.is_ragged()});
}

Stream::~Stream() = default;

Batch Stream::next() {
  refuse_forked_child();
  return state_->pipeline->next();
}

Batch Stream::take(std::span<const std::uint64_t> indices, std::uint64_t pass) {
  refuse_forked_child();
  return state_->pipeline->take(indices, pass);
}

void Stream::seek(std::uint64_t number) {
  refuse_forked_child();
  state_->pipeline->read_ahead().seek(number);
}

std::uint64_t Stream::next_number() const {
  return state_->pipeline->read_ahead().next_number();
}

const StreamSpec& Stream::spec() const {
  return state_->spec;
}

const std::vector<FieldInfo>& Stream::fields() const {
  return state_->fields;
}

std::uint64_t Stream::sample_count() const {
  return plan().samples.count;
}

std::uint64_t Stream::steps_per_epoch() const {
  return plan().steps_per_epoch;
}

const Plan& Stream::plan() const {
  return state_->pipeline->plan();
}

const Survey& Stream::survey() const {
  return state_->survey;
}

const std::vector<std::string>& Stream::warnings() const {
  return plan().warnings;
}

bool Stream::shares_rows_with(const Stream& other) const {
  const std::vector<ArrayRows> their_parts = delivered_parts(other);
  return std::ranges::any_of(delivered_parts(*this), [&](const ArrayRows& ours) {
    const auto overlaps = [&](const ArrayRows& theirs) {
      return overlap_within(state_->rows, rows_of(ours), other.state_->rows, rows_of(theirs));
    };
    return std::ranges::any_of(std::ranges::equal_range(their_parts, ours.key, {}, &ArrayRows::key),
                               overlaps);
  });
}

std::span<std::byte> Stream::ring_memory() const {
  return state_->pipeline->ring().memory();
}

std::shared_ptr<void> Stream::ring_keep_alive() const {
  return state_->pipeline->ring().keep_alive();
}

TimeUse Stream::time_use() const {
  return state_->crew.control().time_use(Clock::now());
}

void Stream::add_transforming(Seconds time) const {
  state_->crew.control().add_transforming(time);
}

std::string Stream::verdict_on(const TimeUse& use, std::string_view consumer) const {
  return stoker::verdict_on(use, Circumstances::of(stats(), plan().decodes_per_byte), consumer);
}

void Stream::refuse_forked_child() const {
  state_->crew.refuse_forked_child();
}

StreamStatus Stream::stats() const {
  return state_->crew.status();
}

}  // namespace stoker
