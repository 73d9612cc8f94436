#include "client/stream.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "client/crew.hpp"
#include "client/read_ahead.hpp"
#include "client/ring.hpp"
#include "common/arithmetic.hpp"
#include "common/plan/planner.hpp"
#include "common/protocol/documents.hpp"

namespace stoker {
namespace {

StreamSpec resolve_spec(StreamSpec spec, const Survey& survey, const Plan& plan, CpuList cpus) {
  spec.files = survey.files;
  spec.fields.resize(survey.fields.size());
  for (std::size_t index = 0; index < spec.fields.size(); ++index) {
    FieldSpec& field = spec.fields[index];
    field.name = survey.fields[index].name;
    field.dataset = survey.fields[index].dataset;
    field.shape = plan.fields[index].shape;
    field.dtype = plan.fields[index].conversion.to;
  }
  if (plan.order == Order::kGlobal) spec.shuffle = Shuffle::kGlobal;
  if (plan.order == Order::kPooled) spec.shuffle = Shuffle::kPooled;
  spec.steps_per_epoch = plan.steps_per_epoch;
  if (spec.workers != 0U) spec.workers = plan.workers;
  spec.prefetch = plan.prefetch;
  spec.cpus = std::move(cpus);
  return spec;
}

void build_index(Crew& crew, const Survey& survey, const Plan& plan) {
  if (survey.indexed_chunks == 0) return;
  constexpr std::uint64_t kLeastChunksInPart = 4096;
  const std::uint64_t most_parts = std::min(4 * plan.workers, Board::kEntries);
  const std::uint64_t parts = std::max(divide_up(survey.indexed_chunks, kLeastChunksInPart),
                                       divide_up(survey.indexed_datasets, 8));
  crew.run(WorkKind::kIndex, std::min(parts, most_parts));
  crew.run(WorkKind::kCheckIndex, std::min(survey.indexed_datasets, most_parts));
}

}  // namespace

struct Stream::State {
  State(std::shared_ptr<DaemonLink> daemon, const StreamSpec& keys, StreamOptions options)
      : crew(std::move(daemon), keys, std::move(options)) {}

  Crew crew;
  Survey survey;
  Plan plan;
  StreamSpec spec;
  std::vector<FieldInfo> fields;
  std::optional<Ring> ring;
  std::optional<ReadAhead> read_ahead;
};

Stream::Stream(std::shared_ptr<DaemonLink> daemon, const StreamSpec& spec, StreamOptions options)
    : state_(std::make_unique<State>(std::move(daemon), spec, std::move(options))) {
  Crew& crew = state_->crew;
  write_spec(crew.segment(kBriefSegment), spec);
  crew.start(1, "opening");
  crew.run(WorkKind::kSurvey);
  const Survey& survey = state_->survey = read_survey(crew.segment(kReportSegment));
  const Plan& plan = state_->plan = make_plan(spec, survey, crew.usable_cores());

  crew.allocate(kBriefSegment, 0);
  write_plan(crew.segment(kBriefSegment), plan);
  crew.allocate(kIndexSegment, survey.indexed_chunks * kIndexBytesPerChunk);
  crew.allocate(kPoolSegment, plan.pools.segment_bytes());
  crew.allocate(kRingSegment, plan.buffers * plan.buffer_bytes);
  state_->spec = resolve_spec(spec, survey, plan, crew.start(plan.workers, "running"));
  build_index(crew, survey, plan);

  for (const FieldPlan& field : plan.fields) {
    state_->fields.push_back({field.name, field.conversion.to, field.shape});
  }
  state_->ring.emplace(plan, Mapping(crew.segment(kRingSegment)));
  state_->read_ahead.emplace(plan, crew.control().board, *state_->ring).top_up();
}

Stream::~Stream() = default;

Batch Stream::next() {
  state_->crew.refuse_forked_child();
  ReadAhead& read_ahead = *state_->read_ahead;
  std::optional<std::uint32_t> buffer;
  state_->crew.wait_until([&] { return (buffer = read_ahead.ready_buffer()).has_value(); });

  const Plan& plan = state_->plan;
  const std::uint64_t number = read_ahead.next_number();
  const std::uint64_t samples = batch_positions(plan, number).count;
  const std::shared_ptr<std::byte> bytes = state_->ring->lend(*buffer);
  read_ahead.advance();
  read_ahead.top_up();

  Batch batch{number,
              number / plan.steps_per_epoch,
              {reinterpret_cast<std::int64_t*>(bytes.get()), samples},
              {},
              bytes};
  batch.fields.reserve(plan.fields.size());
  for (const FieldPlan& field : plan.fields) {
    batch.fields.emplace_back(bytes.get() + field.buffer_offset, samples * field.sample_bytes());
  }
  add_as_sole_writer(state_->crew.control().delivered_batches, 1);
  add_as_sole_writer(state_->crew.control().delivered_samples, samples);
  return batch;
}

void Stream::seek(std::uint64_t number) {
  state_->crew.refuse_forked_child();
  state_->read_ahead->seek(number);
}

std::uint64_t Stream::next_number() const {
  return state_->read_ahead->next_number();
}

const StreamSpec& Stream::spec() const {
  return state_->spec;
}

const std::vector<FieldInfo>& Stream::fields() const {
  return state_->fields;
}

std::uint64_t Stream::sample_count() const {
  return state_->plan.samples;
}

std::uint64_t Stream::steps_per_epoch() const {
  return state_->plan.steps_per_epoch;
}

const Plan& Stream::plan() const {
  return state_->plan;
}

const std::vector<std::string>& Stream::warnings() const {
  return state_->plan.warnings;
}

bool Stream::shares_rows_with(const Stream& other) const {
  for (const FieldSurvey& ours : state_->survey.fields) {
    for (const FieldSurvey& theirs : other.state_->survey.fields) {
      const auto is_theirs = [&](std::uint64_t key) {
        return std::ranges::binary_search(theirs.dataset_keys, key);
      };
      if (std::ranges::any_of(ours.dataset_keys, is_theirs)) return true;
    }
  }
  return false;
}

std::span<std::byte> Stream::ring_memory() const {
  return state_->ring->memory();
}

std::shared_ptr<void> Stream::ring_keep_alive() const {
  return state_->ring->keep_alive();
}

TimeUse Stream::time_use() const {
  return state_->crew.control().time_use(Clock::now());
}

void Stream::refuse_forked_child() const {
  state_->crew.refuse_forked_child();
}

Json Stream::stats() const {
  return state_->crew.status();
}

}  // namespace stoker
