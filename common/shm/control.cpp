#include "common/shm/control.hpp"

#include <fmt/format.h>

#include <new>

namespace stoker {

std::uint64_t ControlBlock::this_version() {
  std::uint64_t hash = sizeof(ControlBlock);
  for (const char character : std::string_view(STOKER_VERSION)) hash = hash * 131 + character;
  return hash;
}

ControlBlock& ControlBlock::create_in(const Mapping& mapping, std::uint32_t workers) {
  require(mapping.bytes().size() >= sizeof(ControlBlock), "the control segment holds its block");
  auto* block = new (mapping.bytes().data()) ControlBlock;
  block->worker_count_ = workers;
  block->created_ = Clock::now();
  block->version_.store(this_version(), std::memory_order_release);
  return *block;
}

ControlBlock& ControlBlock::found_in(const Mapping& mapping) {
  const auto blocks = mapping.as<ControlBlock>();
  if (blocks.empty() || blocks.front().version_.load(std::memory_order_acquire) != this_version()) {
    throw Error("the client is from another version of Stoker than the daemon (" STOKER_VERSION
                "). Restart the daemon from the client's version.");
  }
  return blocks.front();
}

void ControlBlock::move_to(const Mapping& mapping) {
  ControlBlock& fresh = create_in(mapping, worker_count());
  board.move_to(fresh.board);
  const auto copy = [](const auto& from, auto& to) {
    to.store(from.load(std::memory_order_relaxed), std::memory_order_relaxed);
  };
  fresh.created_ = created_;
  fresh.last_hang = last_hang;
  fresh.last_stack = last_stack;
  fresh.cache = cache;
  copy(is_read_by_row, fresh.is_read_by_row);
  copy(runs_python, fresh.runs_python);
  copy(transforming_ns, fresh.transforming_ns);
  copy(consumer_waiting_ns, fresh.consumer_waiting_ns);
  copy(delivered_batches, fresh.delivered_batches);
  copy(delivered_samples, fresh.delivered_samples);
  copy(is_index_distrusted, fresh.is_index_distrusted);
  copy(restarts, fresh.restarts);
  copy(prefetch, fresh.prefetch);
  add_as_sole_writer(fresh.restarts, employed_workers.load(std::memory_order_relaxed));
  for (std::uint32_t worker = 0; worker < worker_count(); ++worker) {
    copy(workers[worker].progress, fresh.workers[worker].progress);
    copy(workers[worker].repeated_steps, fresh.workers[worker].repeated_steps);
    copy(workers[worker].python_asleep_ns, fresh.workers[worker].python_asleep_ns);
    copy(workers[worker].distant.reads, fresh.workers[worker].distant.reads);
    copy(workers[worker].distant.bytes, fresh.workers[worker].distant.bytes);
    copy(workers[worker].distant.reading_ns, fresh.workers[worker].distant.reading_ns);
    copy(workers[worker].distant.kept_bytes, fresh.workers[worker].distant.kept_bytes);
    for (std::size_t activity = 0; activity < workers[worker].activity_ns.size(); ++activity)
      copy(workers[worker].activity_ns[activity], fresh.workers[worker].activity_ns[activity]);
  }
}

Headway ControlBlock::headway() const {
  Headway total{.restarts = restarts.load(std::memory_order_relaxed)};
  for (std::uint32_t worker = 0; worker < worker_count(); ++worker) {
    total.progress += workers[worker].progress.load(std::memory_order_relaxed);
    total.repeated_steps += workers[worker].repeated_steps.load(std::memory_order_relaxed);
  }
  return total;
}

TimeUse ControlBlock::time_use(Instant now) const {
  TimeUse use{now - created_,
              std::chrono::nanoseconds(consumer_waiting_ns.load(std::memory_order_relaxed))};
  for (std::uint32_t worker = 0; worker < worker_count(); ++worker) {
    if (workers[worker].activity_start.load(std::memory_order_relaxed) == Instant{} &&
        workers[worker].progress.load(std::memory_order_relaxed) == 0)
      continue;  // never filled
    for (std::size_t activity = 0; activity < kActivityCount; ++activity)
      use.workers[activity] += workers[worker].time_in(static_cast<Activity>(activity), now);
    use.python_asleep +=
        std::chrono::nanoseconds(workers[worker].python_asleep_ns.load(std::memory_order_relaxed));
  }
  use.transforming = std::chrono::nanoseconds(transforming_ns.load(std::memory_order_relaxed));
  use.batches = delivered_batches.load(std::memory_order_relaxed);
  use.samples = delivered_samples.load(std::memory_order_relaxed);
  use.distant = distant_use();
  return use;
}

DistantUse ControlBlock::distant_use() const {
  const auto time_in = [](const Shared<std::uint64_t>& counter) {
    return Seconds(std::chrono::nanoseconds(counter.load(std::memory_order_relaxed)));
  };
  DistantUse use{.has_cache = !cache.directory.get().empty(),
                 .is_read_by_row = is_read_by_row.load(std::memory_order_relaxed)};
  for (const WorkerSlot& slot : std::span(workers).first(worker_count())) {
    use.reads += slot.distant.reads.load(std::memory_order_relaxed);
    use.bytes += slot.distant.bytes.load(std::memory_order_relaxed);
    use.kept_bytes += slot.distant.kept_bytes.load(std::memory_order_relaxed);
    use.reading += time_in(slot.distant.reading_ns);
    const Seconds latency = time_in(slot.distant.latency_ns);
    if (latency > Seconds{} && (use.latency == Seconds{} || latency < use.latency))
      use.latency = latency;
  }
  return use;
}

bool ControlBlock::has_idle_worker_besides(std::uint32_t worker) const {
  const std::uint32_t employed =
      std::min(employed_workers.load(std::memory_order_relaxed), worker_count());
  for (std::uint32_t other = 0; other < employed; ++other) {
    const Activity activity = workers[other].activity.load(std::memory_order_relaxed);
    if (other != worker && (activity == Activity::kStarting || activity == Activity::kIdle))
      return true;
  }
  return false;
}

std::string ControlBlock::describe_stall(Seconds silence, bool is_computing) const {
  std::string where = last_hang.get();
  for (std::uint32_t worker = 0; worker < worker_count(); ++worker) {
    const auto claim = board.held_by(worker);
    const std::string place = workers[worker].place();
    if (claim && !place.empty())
      where = fmt::format("{}, in {}", describe_work(claim->work), place);
  }
  const char* cause = is_computing ? "A worker is computing, not waiting. The file may be damaged;"
                                   : "Check the disk, or";
  if (runs_python.load(std::memory_order_relaxed)) cause = "That code is stuck. Mend it, or";
  return fmt::format(R"(no progress for {:g} s{}{}. {} raise "give_up_after" if it is only slow.)",
                     silence.count(), where.empty() ? "" : " while ", where, cause);
}

void ControlBlock::add_transforming(Seconds time) {
  transforming_ns.store(transforming_ns.load(std::memory_order_relaxed) +
                            std::chrono::duration_cast<std::chrono::nanoseconds>(time).count(),
                        std::memory_order_relaxed);
}

void ControlBlock::fail(ErrorKind kind, std::string_view message) {
  if (failed_.load(std::memory_order_relaxed)) return;
  failure_kind_ = kind;
  failure_message_.set(message);
  failed_.store(true, std::memory_order_release);
  board.result_bell.ring();
}

std::optional<Error> ControlBlock::failure() const {
  if (!failed_.load(std::memory_order_acquire)) return std::nullopt;
  return Error(failure_message_.get(), failure_kind_);
}

}  // namespace stoker
