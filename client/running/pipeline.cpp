#include "client/running/pipeline.hpp"

#include <algorithm>
#include <thread>

#include <cstring>
#include "client/link/progress_display.hpp"
#include "client/running/indexing.hpp"
#include "client/running/shared_cache.hpp"
#include "common/arithmetic.hpp"
#include "common/os/aligned_buffer.hpp"
#include "common/protocol/documents.hpp"
#include "common/spec/ranks.hpp"

namespace stoker {
namespace {

// On small pages, a small sample from a random place takes up to twice as long. So does putting a
// tile in its place, since it has a little of each of many rows.
HugePages huge_pages_for(const Survey& survey, const Plan& plan) {
  const auto is_large_and_held = [](const FieldPlan& field) {
    return field.access != Access::kByRow && field.stored_sample_bytes() >= kKiB;
  };
  const auto is_pooled_in_tiles = [&](const FieldPlan& field) {
    const FieldSurvey& found = survey.fields[field.surveyed];
    return field.access == Access::kPooled && found.chunk_rows > 1 &&
           found.chunk_bytes / found.chunk_rows < found.row_bytes();
  };
  if (std::ranges::any_of(plan.fields, is_pooled_in_tiles)) return HugePages::kWorthAWait;
  return plan.order == Order::kUnshuffled || std::ranges::any_of(plan.fields, is_large_and_held)
             ? HugePages::kIfReady
             : HugePages::kWorthAWait;
}

std::span<std::uint64_t> room_in(std::byte* buffer, const FieldPlan& field) {
  return {reinterpret_cast<std::uint64_t*>(buffer + field.room_offset),
          field.is_ragged() ? field.room.size() : 0};
}

}  // namespace

Pipeline::Pipeline(Crew& crew, const Survey& survey, Plan plan, SampleTable samples,
                   const std::string& stage, std::uint64_t first_batch)
    : crew_(crew), plan_(std::move(plan)) {
  // An earlier pass's memory must go before this one's is taken.
  if (!crew.is_empty(kRingSegment)) {
    for (const SegmentRole role : {kSamplesSegment, kPoolSegment, kRingSegment})
      crew.allocate(role, 0);
    crew.start(0, stage);
  }
  const std::uint64_t record_bytes = crew.sharing.make_room_beside(plan_.memory_bytes);
  if (stage == kRunningStage) share_cache(crew, plan_, samples, huge_pages_for(survey, plan_));
  bool needs_index = survey.indexed_chunks > 0 && crew.is_empty(kIndexSegment);
  if (needs_index) crew.allocate(kIndexSegment, survey.indexed_chunks * kIndexBytesPerChunk);
  crew.allocate(kBriefSegment, 0);
  write_plan(crew.segment(kBriefSegment), plan_);
  crew.allocate(kSamplesSegment, samples.summary.table_bytes);
  samples.write_to(Mapping(crew.segment(kSamplesSegment)).bytes());
  samples = {};  // before the pools are taken
  if (needs_index) needs_index = !build_index_apart(crew, survey, plan_, record_bytes);
  crew.allocate(kPoolSegment, plan_.pools.segment_bytes(), huge_pages_for(survey, plan_));
  // Each worker would fault in every small page of a large batch for itself, over several epochs.
  crew.allocate(
      kRingSegment, plan_.buffers * plan_.buffer_bytes,
      plan_.buffer_bytes >= 2 * kHugePageBytes ? HugePages::kWorthAWait : HugePages::kIfReady);

  cpus_ = crew.start({plan_.workers, plan_.prefetch, plan_.are_workers_auto, plan_.is_prefetch_auto,
                      plan_.most_auto_workers, plan_.most_prefetch, plan_.decodes_per_byte},
                     plan_.most_workers, stage);
  // The daemon knows better how many cores are free.
  plan_.workers = cpus_.size();
  std::ranges::sort(cpus_);
  cpus_.erase(std::ranges::unique(cpus_).begin(), cpus_.end());
  if (needs_index) build_index(crew, survey, plan_.workers, record_bytes);
  crew.control().is_read_by_row =
      plan_.order == Order::kGlobal &&
      std::ranges::count(plan_.fields, Access::kByRow, &FieldPlan::access) > 0;
  plan_.warnings.insert(plan_.warnings.end(), crew.warnings.begin(), crew.warnings.end());
  ring_.emplace(plan_, Mapping(crew.segment(kRingSegment)));
  warming_.emplace(plan_, crew.control().board, local_rank().ranks_on_machine);
  read_ahead_.emplace(plan_, crew.control().board, *ring_).seek(first_batch);
  read_ahead_->top_up();
}

void Pipeline::tend_warming() {
  if (plan_.warming_parts == 0) return;
  const ControlBlock& control = crew_.control();
  const std::uint64_t batches = control.delivered_batches.load(std::memory_order_relaxed);
  const std::uint64_t waited = control.consumer_waiting_ns.load(std::memory_order_relaxed);
  if (batches == 0 || read_ahead_->is_cache_loading()) first_wait_ns_ = waited;
  warming_->tend(batches, std::chrono::nanoseconds(waited - first_wait_ns_));
  read_ahead_->wait_also_for(warming_->urgent_serial());
}

void Pipeline::await_loads() {
  if (read_ahead_->ready_buffer()) return;
  const std::uint32_t loads = read_ahead_->unfinished_loads();
  const char* task = plan_.pools.count > 0 ? "loading the first pool" : "loading the data";
  ProgressDisplay display = display_for_a_wait();
  crew_.wait_until([&] {
    const bool is_ready = read_ahead_->ready_buffer().has_value();
    const std::uint32_t left = std::min(read_ahead_->unfinished_loads(), loads);
    if (left > 0) display.show_count(task, loads - left, loads);
    return is_ready || left == 0;
  });
}

std::uint32_t Pipeline::await_buffer() {
  std::optional<std::uint32_t> buffer = read_ahead_->ready_buffer();
  if (buffer) return *buffer;
  const Instant start = Clock::now();
  const Seconds nap =
      pacer_.nap_before(read_ahead_->next_number(), read_ahead_->posted_batches(), start);
  if (nap > Seconds{}) {
    std::this_thread::sleep_for(nap);
    add_as_sole_writer(crew_.control().consumer_waiting_ns,
                       std::chrono::nanoseconds(Clock::now() - start).count());
  }
  crew_.wait_until([&] {
    tend_warming();
    return (buffer = read_ahead_->ready_buffer()).has_value();
  });
  return *buffer;
}

Batch Pipeline::next() {
  if (plan_.steps_per_epoch == 0) {
    throw SpecError(
        R"(this rank has no sample, as there are fewer than ranks. Set "pad" to true to give it one.)");
  }
  read_ahead_->set_depth(
      std::min(crew_.control().prefetch.load(std::memory_order_relaxed), plan_.most_prefetch));
  crew_.keep_daemon_in_sight();
  if (!std::exchange(has_begun_, true) || read_ahead_->is_cache_loading()) await_loads();
  const std::uint32_t buffer = await_buffer();

  const std::uint64_t number = read_ahead_->next_number();
  const Positions positions = batch_positions(plan_, number);
  const std::shared_ptr<std::byte> bytes = ring_->lend(buffer);
  read_ahead_->advance();
  tend_warming();
  read_ahead_->top_up();

  Batch batch = view_of(bytes, positions.count);
  batch.number = number;
  batch.epoch = number / plan_.steps_per_epoch;
  batch.padding = positions.padding;
  add_as_sole_writer(crew_.control().delivered_batches, 1);
  add_as_sole_writer(crew_.control().delivered_samples, positions.count);
  return batch;
}

Batch Pipeline::view_of(const std::shared_ptr<std::byte>& buffer, std::uint64_t samples) const {
  Batch batch{.indices = {reinterpret_cast<std::int64_t*>(buffer.get()), samples},
              .keep_alive = buffer};
  batch.fields.reserve(plan_.fields.size());
  for (const FieldPlan& field : plan_.delivered()) {
    std::uint64_t bytes = field.batch_bytes(samples);
    if (has_ragged_fields_)
      batch.shapes.push_back(field.is_ragged() ? field.shape_in(room_in(buffer.get(), field))
                                               : field.shape);
    if (field.is_ragged())
      bytes = samples * element_count(batch.shapes.back()) * dtype_size(field.dtype);
    batch.fields.emplace_back(buffer.get() + field.buffer_offset, bytes);
  }
  return batch;
}

Batch Pipeline::take_some(std::span<const std::uint64_t> rows, std::uint64_t pass,
                          std::vector<Shape>& rooms) {
  const auto bytes_of = [&](std::uint32_t buffer) {
    return ring_->memory().data() + buffer * plan_.buffer_bytes;
  };
  const auto prepare = [&](std::uint32_t buffer) {
    std::memcpy(bytes_of(buffer), rows.data(), rows.size_bytes());
    for (std::size_t index = 0; index < rooms.size(); ++index)
      std::ranges::copy(rooms[index], room_in(bytes_of(buffer), plan_.fields[index]).begin());
  };
  const Work work{
      .kind = WorkKind::kTake, .number = pass, .samples = static_cast<std::uint32_t>(rows.size())};
  std::optional<std::uint32_t> buffer;
  crew_.wait_until([&] {
    tend_warming();
    return (buffer = read_ahead_->taken_buffer(work, prepare)).has_value();
  });
  for (std::size_t index = 0; index < rooms.size(); ++index) {
    const std::span<const std::uint64_t> room = room_in(bytes_of(*buffer), plan_.fields[index]);
    rooms[index].assign(room.begin(), room.end());
  }
  return view_of({bytes_of(*buffer), [](std::byte*) {}}, rows.size());
}

Batch Pipeline::take(std::span<const std::uint64_t> rows, std::uint64_t pass) {
  std::vector<Shape> rooms;
  for (const FieldPlan& field : plan_.delivered())
    rooms.emplace_back(field.is_ragged() ? field.room.size() : 0);
  // The indices, and then the fields.
  const auto copies = std::make_shared<std::vector<AlignedBuffer>>(rooms.size() + 1);
  Batch whole{
      .indices = {reinterpret_cast<std::int64_t*>(copies->back().reserve(rows.size_bytes()).data()),
                  rows.size()},
      .keep_alive = copies};
  std::ranges::copy(rows, whole.indices.begin());
  // A second round pads every part of it to the largest that the first has met.
  const bool needs_rooms = has_ragged_fields_ && rows.size() > plan_.batch_size;
  for (const bool is_kept : {false, true}) {
    for (std::size_t first = 0; (is_kept || needs_rooms) && first < rows.size();
         first += plan_.batch_size) {
      const std::shared_ptr<void> ending(nullptr, [&](void*) { read_ahead_->end_taking(); });
      const Batch some = take_some(
          rows.subspan(first, std::min(plan_.batch_size, rows.size() - first)), pass, rooms);
      whole.shapes = some.shapes;
      for (std::size_t index = 0; is_kept && index < rooms.size(); ++index) {
        const std::uint64_t sample_bytes = some.fields[index].size() / some.size();
        if (first == 0)
          whole.fields.push_back((*copies)[index].reserve(rows.size() * sample_bytes));
        std::ranges::copy(some.fields[index],
                          whole.fields[index].subspan(first * sample_bytes).begin());
      }
    }
  }
  whole.fields.resize(rooms.size());
  return whole;
}

}  // namespace stoker
