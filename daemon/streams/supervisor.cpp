#include "daemon/streams/supervisor.hpp"

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <cmath>
#include <csignal>

#include <sstream>
#include "common/os/process.hpp"

namespace stoker {
namespace {

// Replacing a worker takes milliseconds, so a false alarm costs less than a long wait.
constexpr Seconds kFirstDeadline{0.75};
// A healthy server may take seconds over a request, and a replacement would only ask it again.
constexpr Seconds kFirstNetworkDeadline{5};
constexpr double kSlowestBytesPerSecond = 20e6;
// Idle workers beat ten times a second, whatever "hang_timeout" says.
constexpr Seconds kLeastIdleDeadline{0.5};
constexpr Seconds kIdlePythonDeadline{3};
// A killed worker that takes longer is stuck in the kernel.
constexpr Seconds kLongestExit{0.5};
constexpr Seconds kSlownessHalfLife{120};
constexpr std::uint32_t kMostCrashes = 3;
// A signal from outside says little about the work, unless it is the OOM killer's every time.
constexpr std::uint32_t kMostKills = 50;
constexpr Seconds kLongestWaitForStack{1};
constexpr int kMostStackLines = 200;

bool is_from_outside(int wait_status) {
  if (!WIFSIGNALED(wait_status)) return false;
  const int signal = WTERMSIG(wait_status);
  return signal == SIGKILL || signal == SIGTERM || signal == SIGINT || signal == SIGHUP;
}

// Of the lines that Python's faulthandler writes, all but the worker's own frames and a long list.
bool is_worth_showing(std::string_view line) {
  return !line.empty() && !line.starts_with("Extension modules") &&
         line.find("/stoker/hosted/") == std::string_view::npos &&
         !line.ends_with(R"("<string>", line 1 in <module>)");
}

}  // namespace

Supervisor::Supervisor(ControlBlock& control, WorkerControl& system, Timeouts timeouts)
    : control_(control),
      system_(system),
      timeouts_(timeouts),
      workers_(control.worker_count()),
      employed_(control.worker_count()) {
  if (control.runs_python.load(std::memory_order_relaxed)) python_.emplace(timeouts);
}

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
  last_tick_ = now;
  slowest_step_ *= std::exp2(-elapsed / kSlownessHalfLife);
  if (python_) python_->age(elapsed);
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
    if (python_)
      python_->learn(worker.silence, worker.was_preparing);
    else
      slowest_step_ = std::max(slowest_step_, worker.silence);
    worker.asked_for_stack.reset();
    worker.heartbeats = heartbeats;
    worker.silence = {};
    worker.exertion = {};
    worker.failed_starts = 0;
    return;
  }
  if (!has_work) return;
  worker.silence += elapsed;
  const std::optional<Claim> claim = control_.board.held_by(index);
  worker.was_preparing = slot.activity.load(std::memory_order_relaxed) == Activity::kStarting;
  if (claim && python_) return watch_python(index, *claim);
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

void Supervisor::watch_python(std::uint32_t index, const Claim& claim) {
  const auto has_timed = [](const WorkerSlot& slot) {
    return slot.has_timed_a_sample.load(std::memory_order_relaxed);
  };
  const std::optional<Seconds> allowed =
      python_->deadline({.is_preparing = workers_[index].was_preparing,
                         .has_timed_a_sample = std::ranges::any_of(
                             std::span(control_.workers).first(workers_.size()), has_timed),
                         .is_unrepeatable = claim.work.is_unrepeatable,
                         .hangs = setbacks_of(claim).hangs},
                        stall_);
  if (allowed && workers_[index].silence > *allowed && has_told_stack(index))
    replace_silent(index, claim);
}

// Call it on each tick, until the stack has stopped coming or is past hoping for.
bool Supervisor::has_told_stack(std::uint32_t index) {
  Worker& worker = workers_[index];
  const std::string more = system_.read_stack(index);
  if (!worker.asked_for_stack) {
    worker.asked_for_stack = worker.silence;
    worker.stack.clear();
    system_.ask_for_stack(worker.pid);
    return false;
  }
  worker.stack += more;
  return (more.empty() && !worker.stack.empty()) ||
         worker.silence > *worker.asked_for_stack + kLongestWaitForStack;
}

void Supervisor::report_stack(std::uint32_t index) {
  if (!python_) return;
  std::istringstream lines(workers_[index].stack + system_.read_stack(index));
  std::string kept;
  std::string line;
  for (int count = 0; count < kMostStackLines && std::getline(lines, line); ++count) {
    if (!is_worth_showing(line)) continue;
    system_.log("  " + line);
    kept += line + '\n';
  }
  if (!kept.empty()) control_.last_stack.set(kept);
}

bool Supervisor::gives_up_over_lost_iterator(std::uint32_t index, const std::optional<Claim>& claim,
                                             ErrorKind kind, const std::string& what) {
  if (!claim || !claim->work.is_unrepeatable) return false;
  system_.log(fmt::format("worker {} {}; its iterator is lost", workers_[index].pid, what));
  report_stack(index);
  give_up(kind, fmt::format("a worker {}. An iterator can't be replayed, so its loop ends here. A "
                            "dataset that is indexed would go on.",
                            what));
  return true;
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
  const std::string what =
      fmt::format("was silent for {:.1f} s while {} ({})", worker.silence.count(),
                  doing(index, claim), system_.whereabouts(worker.pid));
  if (gives_up_over_lost_iterator(index, claim, ErrorKind::kStalled, what)) return;
  system_.log(fmt::format("worker {} {}; replacing it", worker.pid, what));
  report_stack(index);
  add_as_sole_writer(control_.restarts, 1);
  system_.kill(worker.pid);
  worker.state = State::kDying;
}

Seconds Supervisor::deadline(std::uint32_t index, const std::optional<Claim>& claim) {
  // Between two pieces of work, Python may be collecting garbage.
  if (python_) return kIdlePythonDeadline * std::exp2(workers_[index].failed_starts);
  const auto step_bytes = control_.workers[index].step_bytes.load(std::memory_order_relaxed);
  const Seconds allowance(claim ? static_cast<double>(step_bytes) / kSlowestBytesPerSecond : 0);
  // A slow disk must not cost a restart for every batch.
  const bool is_on_network =
      claim && control_.workers[index].may_wait_on_network.load(std::memory_order_relaxed) &&
      workers_[index].exertion.state() != ProcessUsage::State::kStopped;
  const Seconds patience =
      is_on_network ? std::min(kFirstNetworkDeadline, timeouts_.give_up_after / 4) : Seconds{};
  const Seconds first = timeouts_.hang.value_or(
      std::max(std::max(kFirstDeadline, patience) + allowance, 2 * slowest_step_));
  if (!claim) return std::max(first, kLeastIdleDeadline) * std::exp2(workers_[index].failed_starts);
  return first * std::exp2(setbacks_of(*claim).hangs);
}

void Supervisor::on_exit(pid_t pid, int wait_status, Instant now) {
  std::erase(unreaped_, pid);
  for (std::uint32_t index = 0; index < workers_.size() && !stopped_; ++index) {
    const Worker& worker = workers_[index];
    if (worker.pid != pid || worker.state == State::kVacant) continue;
    system_.on_exit(pid);
    const bool was_running =
        std::exchange(workers_[index].state, State::kVacant) == State::kRunning;
    if (control_.board.is_abandoned()) return stop();
    const bool is_leaving = worker.was_told_to_retire ||
                            control_.workers[index].has_resigned.load(std::memory_order_relaxed);
    if (was_running && !(is_leaving && wait_status == 0)) count_death(index, wait_status);
    vacate(index, now);
  }
  fill_vacancies();
}

void Supervisor::count_death(std::uint32_t index, int wait_status) {
  Worker& worker = workers_[index];
  const std::optional<Claim> claim = control_.board.held_by(index);
  const std::string what =
      fmt::format("{} while {}", describe_exit(wait_status), doing(index, claim));
  if (gives_up_over_lost_iterator(index, claim, ErrorKind::kOther, what)) return;
  const auto end_after = [&](std::uint32_t deaths, ErrorKind kind, const char* advice) {
    report_stack(index);
    give_up(kind, fmt::format("{} workers in a row {}. {}", deaths, what, advice));
  };
  if (claim && is_from_outside(wait_status)) {
    if (++setbacks_of(*claim).kills >= kMostKills) {
      return end_after(kMostKills, ErrorKind::kOther,
                       python_ ? "That code may take more memory than there is."
                               : R"(If the machine is out of memory, lower "memory".)");
    }
  } else if (claim) {
    worker.may_have_met_bad_page = true;
    if (++setbacks_of(*claim).crashes >= kMostCrashes) {
      return python_ ? end_after(kMostCrashes, ErrorKind::kOther, "That code crashes; mend it.")
                     : end_after(kMostCrashes, ErrorKind::kData,
                                 "The file is probably damaged; restore it.");
    }
  } else if (!is_from_outside(wait_status) && ++worker.failed_starts >= kMostCrashes) {
    return end_after(kMostCrashes, ErrorKind::kOther, "See the daemon's log for the cause.");
  }
  add_as_sole_writer(control_.restarts, 1);
  system_.log(fmt::format("worker {} {}; replacing it", worker.pid, what));
  report_stack(index);
}

void Supervisor::vacate(std::uint32_t index, Instant now) {
  // Reading past the page cache is many times slower for metadata, so it needs a reason.
  while (const auto claim = control_.board.held_by(index))
    control_.board.hand_on(*claim, workers_[index].may_have_met_bad_page);
  WorkerSlot& slot = control_.workers[index];
  slot.switch_to(Activity::kStarting, now);
  slot.obeys_membarrier.store(false, std::memory_order_relaxed);
  slot.should_retire.store(false, std::memory_order_relaxed);
  slot.step_bytes.store(0, std::memory_order_relaxed);
  slot.may_wait_on_network.store(false, std::memory_order_relaxed);
  slot.file.set("");
  slot.sample.store(-1, std::memory_order_relaxed);
  slot.has_resigned.store(false, std::memory_order_relaxed);
  workers_[index] = {.heartbeats = slot.heartbeats.load(std::memory_order_relaxed),
                     .failed_starts = workers_[index].failed_starts};
}

void Supervisor::fill_vacancies() {
  for (std::uint32_t index = 0; index < employed_; ++index) {
    if (stopped_ || unreaped_.size() >= kMostUnreaped + employed_) return;
    if (workers_[index].state != State::kVacant) continue;
    try {
      const std::optional<pid_t> pid = system_.spawn(index);
      if (!pid) {
        // No stall, as the host has a deadline of its own.
        add_as_sole_writer(control_.workers[index].repeated_steps, 1);
        control_.workers[index].switch_to(Activity::kStarting, last_tick_);
        continue;
      }
      workers_[index].pid = *pid;
      workers_[index].state = State::kRunning;
      if (!python_) continue;
      control_.workers[index].admitted.store(*pid, std::memory_order_release);
      control_.board.work_bell.ring();
      control_.board.result_bell.ring();
    } catch (const Error& error) {
      if (++workers_[index].failed_starts >= kMostCrashes) give_up(error.kind(), error.what());
    }
  }
}

void Supervisor::watch_progress(Seconds elapsed, bool has_work) {
  if (stopped_) return;
  if (!has_work) stall_.reset();
  const Seconds stalled = stall_.advance(has_work ? elapsed : Seconds{}, control_.headway());
  if (stalled == Seconds{}) runnable_lead_ = {};
  if (python_ ? !python_->is_time_to_give_up(stall_) : stalled <= timeouts_.give_up_after) return;
  if (python_) {
    const auto stuck = std::ranges::max_element(workers_, {}, &Worker::silence);
    const auto index = static_cast<std::uint32_t>(stuck - workers_.begin());
    if (stuck->state == State::kRunning && stuck->silence > Seconds{} && !has_told_stack(index))
      return;
    system_.log(control_.describe_stall(timeouts_.give_up_after));
    report_stack(index);
  }
  give_up(ErrorKind::kStalled,
          control_.describe_stall(timeouts_.give_up_after, runnable_lead_ > Seconds{}));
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
