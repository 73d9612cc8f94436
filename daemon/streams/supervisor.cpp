#include "daemon/streams/supervisor.hpp"

#include <fmt/core.h>
#include <sys/wait.h>

#include <algorithm>
#include <cmath>
#include <csignal>

#include "common/os/process.hpp"

namespace stoker {
namespace {

// Replacing a worker takes milliseconds, so a false alarm costs less than a long wait.
constexpr Seconds kFirstDeadline{0.75};
constexpr double kSlowestBytesPerSecond = 20e6;
// Idle workers beat ten times a second, whatever "hang_timeout" says.
constexpr Seconds kLeastIdleDeadline{0.5};
// A killed worker that takes longer is stuck in the kernel.
constexpr Seconds kLongestExit{0.5};
constexpr Seconds kSlownessHalfLife{120};
constexpr std::uint32_t kMostCrashes = 3;
// A signal from outside says little about the work, unless it is the OOM killer's every time.
constexpr std::uint32_t kMostKills = 50;

bool is_from_outside(int wait_status) {
  if (!WIFSIGNALED(wait_status)) return false;
  const int signal = WTERMSIG(wait_status);
  return signal == SIGKILL || signal == SIGTERM || signal == SIGINT || signal == SIGHUP;
}

}  // namespace

Supervisor::Supervisor(ControlBlock& control, WorkerControl& system, Timeouts timeouts)
    : control_(control),
      system_(system),
      timeouts_(timeouts),
      workers_(control.worker_count()),
      employed_(control.worker_count()) {}

void Supervisor::employ(std::uint32_t workers) {
  employed_ = std::min<std::size_t>(workers, workers_.size());
  control_.employed_workers.store(employed_, std::memory_order_relaxed);
  for (std::uint32_t index = 0; index < workers_.size(); ++index) {
    if (workers_[index].state != State::kRunning) continue;
    control_.workers[index].should_retire.store(index >= employed_, std::memory_order_relaxed);
    if (index >= employed_) workers_[index].was_told_to_retire = true;
  }
  control_.board.work_bell.ring();
  fill_vacancies();
}

void Supervisor::on_tick(Instant now) {
  add_as_sole_writer(control_.daemon_heartbeats, 1);
  if (control_.board.is_abandoned()) stop();
  if (stopped_) return;
  const Seconds elapsed = clock_.advance_to(now);
  slowest_step_ *= std::exp2(-elapsed / kSlownessHalfLife);
  // Work that others took at once was waiting too, if only between two ticks.
  const std::uint64_t earlier_serial = std::exchange(last_serial_, control_.board.last_serial());
  const bool has_work = control_.board.has_work();
  for (std::uint32_t index = 0; index < workers_.size(); ++index) {
    Worker& worker = workers_[index];
    if (worker.state == State::kVacant) continue;
    if (worker.state == State::kRunning)
      watch(index, elapsed, has_work || last_serial_ != earlier_serial);
    const bool obeys_membarrier =
        control_.workers[index].obeys_membarrier.load(std::memory_order_relaxed);
    if (worker.state == State::kDying && system_.is_fenced(worker.pid, obeys_membarrier)) {
      unreaped_.push_back(worker.pid);
      vacate(index, now);
    }
  }
  with_unreaped_ = unreaped_.empty() ? Seconds{} : with_unreaped_ + elapsed;
  control_.board.is_page_cache_suspect.store(with_unreaped_ > kLongestExit,
                                             std::memory_order_relaxed);
  watch_progress(elapsed, has_work);
  fill_vacancies();
}

void Supervisor::watch(std::uint32_t index, Seconds elapsed, bool has_work) {
  Worker& worker = workers_[index];
  const WorkerSlot& slot = control_.workers[index];
  const std::uint64_t heartbeats = slot.heartbeats.load(std::memory_order_relaxed);
  if (heartbeats != worker.heartbeats) {
    slowest_step_ = std::max(slowest_step_, worker.silence);
    worker.heartbeats = heartbeats;
    worker.silence = {};
    worker.exertion = {};
    worker.failed_starts = 0;
    return;
  }
  if (!has_work) return;
  worker.silence += elapsed;
  const std::optional<Claim> claim = control_.board.held_by(index);
  if (claim) {
    worker.exertion.observe(system_.usage(worker.pid), elapsed);
    runnable_lead_ +=
        worker.exertion.state() == ProcessUsage::State::kRunnable ? elapsed : -elapsed;
  }
  const Seconds allowed = deadline(index, claim);
  if (worker.silence <= allowed) return;

  if (claim && is_spinning(index, *claim)) {
    return give_up(
        ErrorKind::kData,
        fmt::format(
            "{}: the file is damaged: a worker computed for {:.0f} s and got nowhere while {}. "
            R"(Restore the file. If other programs do read it, raise "hang_timeout".)",
            slot.place(), worker.exertion.computing().count(), describe_work(claim->work)));
  }
  // A third worker would compute no faster.
  if (claim && setbacks_of(*claim).hangs > 0 && worker.exertion.resting() <= allowed) return;
  replace_silent(index, claim);
}

bool Supervisor::is_spinning(std::uint32_t index, const Claim& claim) const {
  const WorkerSlot& slot = control_.workers[index];
  const Exertion& exertion = workers_[index].exertion;
  const bool is_endless =
      exertion.exceeds_any_sound_step(slot.step_bytes.load(std::memory_order_relaxed)) ||
      (claim.work.is_about_metadata() && exertion.is_devouring_memory());
  return is_endless && !slot.place().empty();
}

void Supervisor::replace_silent(std::uint32_t index, const std::optional<Claim>& claim) {
  Worker& worker = workers_[index];
  const WorkerSlot& slot = control_.workers[index];
  if (claim) {
    ++setbacks_of(*claim).hangs;
    worker.may_have_met_bad_page = worker.exertion.state() == ProcessUsage::State::kWaiting;
    control_.last_hang.set(doing(index, claim));
  } else if (slot.activity.load(std::memory_order_relaxed) == Activity::kStarting) {
    ++worker.failed_starts;
  }
  system_.log(fmt::format("worker {} was silent for {:.1f} s while {} ({}); replacing it",
                          worker.pid, worker.silence.count(), doing(index, claim),
                          system_.whereabouts(worker.pid)));
  add_as_sole_writer(control_.restarts, 1);
  system_.kill(worker.pid);
  worker.state = State::kDying;
}

Seconds Supervisor::deadline(std::uint32_t index, const std::optional<Claim>& claim) {
  const auto step_bytes = control_.workers[index].step_bytes.load(std::memory_order_relaxed);
  const Seconds allowance(claim ? static_cast<double>(step_bytes) / kSlowestBytesPerSecond : 0);
  // A slow disk must not cost a restart for every batch.
  const Seconds first =
      timeouts_.hang.value_or(std::max(kFirstDeadline + allowance, 2 * slowest_step_));
  if (!claim) return std::max(first, kLeastIdleDeadline) * std::exp2(workers_[index].failed_starts);
  return first * std::exp2(setbacks_of(*claim).hangs);
}

void Supervisor::on_exit(pid_t pid, int wait_status, Instant now) {
  std::erase(unreaped_, pid);
  for (std::uint32_t index = 0; index < workers_.size() && !stopped_; ++index) {
    const Worker& worker = workers_[index];
    if (worker.pid != pid || worker.state == State::kVacant) continue;
    const bool was_running =
        std::exchange(workers_[index].state, State::kVacant) == State::kRunning;
    if (control_.board.is_abandoned()) return stop();
    if (was_running && !(worker.was_told_to_retire && wait_status == 0))
      count_death(index, wait_status);
    vacate(index, now);
  }
  fill_vacancies();
}

void Supervisor::count_death(std::uint32_t index, int wait_status) {
  Worker& worker = workers_[index];
  const std::optional<Claim> claim = control_.board.held_by(index);
  const std::string what =
      fmt::format("{} while {}", describe_exit(wait_status), doing(index, claim));
  if (claim && is_from_outside(wait_status)) {
    if (++setbacks_of(*claim).kills >= kMostKills) {
      return give_up(
          ErrorKind::kOther,
          fmt::format(R"({} workers in a row {}. If the machine is out of memory, lower "memory".)",
                      kMostKills, what));
    }
  } else if (claim) {
    worker.may_have_met_bad_page = true;
    if (++setbacks_of(*claim).crashes >= kMostCrashes) {
      return give_up(
          ErrorKind::kData,
          fmt::format("{} workers in a row {}. The file is probably damaged; restore it.",
                      kMostCrashes, what));
    }
  } else if (!is_from_outside(wait_status) && ++worker.failed_starts >= kMostCrashes) {
    return give_up(ErrorKind::kOther,
                   fmt::format("{} workers in a row {}. See the daemon's log for the cause.",
                               kMostCrashes, what));
  }
  add_as_sole_writer(control_.restarts, 1);
  system_.log(fmt::format("worker {} {}; replacing it", worker.pid, what));
}

void Supervisor::vacate(std::uint32_t index, Instant now) {
  // Reading past the page cache is many times slower for metadata, so it needs a reason.
  if (const auto claim = control_.board.held_by(index))
    control_.board.hand_on(*claim, workers_[index].may_have_met_bad_page);
  WorkerSlot& slot = control_.workers[index];
  slot.switch_to(Activity::kStarting, now);
  slot.obeys_membarrier.store(false, std::memory_order_relaxed);
  slot.should_retire.store(false, std::memory_order_relaxed);
  slot.step_bytes.store(0, std::memory_order_relaxed);
  slot.file.set("");
  workers_[index] = {.heartbeats = slot.heartbeats.load(std::memory_order_relaxed),
                     .failed_starts = workers_[index].failed_starts};
}

void Supervisor::fill_vacancies() {
  for (std::uint32_t index = 0; index < employed_; ++index) {
    if (stopped_ || unreaped_.size() >= kMostUnreaped + employed_) return;
    if (workers_[index].state != State::kVacant) continue;
    try {
      workers_[index].pid = system_.spawn(index);
      workers_[index].state = State::kRunning;
    } catch (const Error& error) {
      if (++workers_[index].failed_starts >= kMostCrashes) give_up(error.kind(), error.what());
    }
  }
}

void Supervisor::watch_progress(Seconds elapsed, bool has_work) {
  if (!has_work) stall_.reset();
  const Seconds stalled = stall_.advance(has_work ? elapsed : Seconds{}, control_.headway());
  if (stalled == Seconds{}) runnable_lead_ = {};
  if (stalled > timeouts_.give_up_after) {
    give_up(ErrorKind::kStalled,
            control_.describe_stall(timeouts_.give_up_after, runnable_lead_ > Seconds{}));
  }
}

void Supervisor::give_up(ErrorKind kind, const std::string& message) {
  control_.fail(kind, message);
  stop();
}

void Supervisor::stop() {
  stopped_ = true;
  for (Worker& worker : workers_) {
    if (worker.state == State::kRunning) system_.kill(worker.pid);
    worker.state = State::kVacant;
  }
}

std::optional<pid_t> Supervisor::pid_of(std::uint32_t index) const {
  const Worker& worker = workers_.at(index);
  return worker.state == State::kRunning ? std::optional(worker.pid) : std::nullopt;
}

Supervisor::Setbacks& Supervisor::setbacks_of(const Claim& claim) {
  Setbacks& setbacks = setbacks_[claim.ticket.entry];
  if (setbacks.serial != claim.ticket.serial) setbacks = {claim.ticket.serial};
  return setbacks;
}

std::string Supervisor::doing(std::uint32_t index, const std::optional<Claim>& claim) const {
  const WorkerSlot& slot = control_.workers[index];
  if (!claim) {
    return slot.activity.load(std::memory_order_relaxed) == Activity::kStarting ? "starting"
                                                                                : "idle";
  }
  const std::string place = slot.place();
  return describe_work(claim->work) + (place.empty() ? "" : ", in " + place);
}

}  // namespace stoker
