#include "daemon/jobs/job_supervisor.hpp"

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <utility>

#include "common/error.hpp"
#include "common/os/process.hpp"
#include "common/protocol/status.hpp"

namespace stoker {
namespace {

// A stopped process is not a slow one, so there is less reason to wait.
constexpr Seconds kLongestTrainerStop{2};
constexpr Seconds kLongestDeath{60};
constexpr Seconds kGoodRun{3600};
// Doubles with each setback: what killed a trainer, such as a lack of memory, may take time to
// pass.
constexpr Seconds kFirstRestartDelay{0.1};
constexpr Seconds kLongestRestartDelay{30};
// More than any machine has, which the queue takes for all of it.
constexpr std::uint64_t kAllMemory = std::uint64_t{1} << 52;

}  // namespace

void JobSupervisor::fail(const std::string& error) {
  end_trainer();
  enter(JobState::kFailed, error);
}

std::optional<Contender> JobSupervisor::contender() const {
  if (!record_.share && !wants_trainer()) return std::nullopt;
  return Contender{.id = record_.id,
                   .ticket = record_.ticket,
                   .demand = demand_ ? &*demand_ : nullptr,
                   .share = record_.share ? &*record_.share : nullptr,
                   .wants_to_run = wants_trainer(),
                   .jumps_queue = record_.request.now};
}

void JobSupervisor::obey(const Ruling& ruling) {
  if (!ruling.share) {
    ruling_ = ruling;
    if (wait() != nullptr && std::exchange(logged_wait_, ruling.waits_for) != ruling.waits_for)
      system_.log("queued: it waits for " + ruling.waits_for, false);
    return;
  }
  ruling_.reset();
  logged_wait_.clear();
  record_.share = ruling.share;
  if (is_training()) system_.set_paused(false);
  system_.save();
}

const Ruling* JobSupervisor::wait() const {
  const bool is_waiting = record_.state == JobState::kRunning && ruling_ && ruling_->place &&
                          !is_unvetted_ && !needs_trial() &&
                          (!trainer_ || (is_training() && !trainer_->is_told_to_end));
  return is_waiting ? &*ruling_ : nullptr;
}

void JobSupervisor::pause() {
  if (record_.state == JobState::kPaused) return;
  if (record_.state != JobState::kRunning) {
    throw SpecError(fmt::format("job {} has {}, so there is nothing to pause.", record_.id,
                                job_state_name(record_.state)));
  }
  if (is_training()) {
    system_.set_paused(true);
    record_.share->is_idle = true;
  } else {
    end_trainer();
  }
  enter(JobState::kPaused);
}

void JobSupervisor::resume() {
  if (record_.state == JobState::kRunning) return;
  if (record_.state == JobState::kFinished) {
    throw SpecError(fmt::format(
        R"(job {} has finished. To train on, raise "epochs" and submit it with --resume.)",
        record_.id));
  }
  // What was wrong with the machine may have been mended.
  if (record_.state != JobState::kPaused && !trainer_) {
    needs_.reset();
    demand_.reset();
  }
  setbacks_ = hangs_ = 0;
  until_start_ = {};
  enter(JobState::kRunning);
}

void JobSupervisor::stop() {
  if (record_.state != JobState::kRunning && record_.state != JobState::kPaused) return;
  end_trainer();
  enter(JobState::kStopped);
}

void JobSupervisor::shut_down() {
  is_shutting_down_ = true;
  end_trainer();
}

void JobSupervisor::end_trainer() {
  if (!trainer_ || std::exchange(trainer_->is_told_to_end, true)) return;
  system_.signal(trainer_->pid, SIGTERM);
  system_.signal(trainer_->pid, SIGCONT);
}

void JobSupervisor::kill() {
  if (!trainer_) return;
  system_.signal(trainer_->pid, SIGKILL);
  trainer_->is_killed = true;
  trainer_->silence = {};
}

void JobSupervisor::on_tick(Instant now) {
  const Seconds elapsed = clock_.advance_to(now);
  if (trainer_) return watch(elapsed);
  until_start_ -= elapsed;
  if (const auto errand = due_errand(); errand && until_start_ <= Seconds{}) start(*errand);
}

std::optional<Errand> JobSupervisor::due_errand() const {
  if (!wants_trainer()) return std::nullopt;
  const bool is_next = ruling_ && !ruling_->place;
  if (!demand_) {
    return is_unvetted_ || is_next || record_.share ? std::optional(Errand::kSize) : std::nullopt;
  }
  if (record_.share) return Errand::kTrain;
  return needs_trial() ? std::optional(Errand::kTry) : std::nullopt;
}

void JobSupervisor::start(Errand errand) {
  try {
    trainer_ = Trainer{system_.spawn(errand, deadline()), errand};
    if (errand == Errand::kTrain) is_unvetted_ = false;
  } catch (const Error& error) {
    count_setback(std::string("no trainer started (") + error.what() + ")");
  }
}

Seconds JobSupervisor::deadline() const {
  return std::max(record_.request.hang_timeout * std::exp2(hangs_), 4 * slowest_step_);
}

void JobSupervisor::watch(Seconds elapsed) {
  Trainer& trainer = *trainer_;
  trainer.silence += elapsed;
  if (trainer.is_killed) {
    if (trainer.silence <= kLongestDeath) return;
    enter(JobState::kFailed,
          fmt::format("trainer {} was killed, but the kernel holds it ({}). Check the disk and the "
                      "GPU, then resume the job.",
                      trainer.pid, system_.whereabouts(trainer.pid)));
    trainer_.reset();
    return free_unused_share();
  }
  trainer.age += elapsed;
  if (trainer.age > kGoodRun) setbacks_ = hangs_ = 0;

  if (trainer.silence <= std::min(deadline(), kLongestTrainerStop)) return;
  if (!system_.is_stopped(trainer.pid)) {
    if (trainer.silence <= deadline()) return;
    trainer.has_hung = true;
  }
  const std::string what =
      fmt::format("trainer {} was silent for {:.1f} s while {} ({})", trainer.pid,
                  trainer.silence.count(), doing(), system_.whereabouts(trainer.pid));
  kill();
  if (trainer.has_hung) ++hangs_;
  count_setback(trainer.lost_rank.value_or(what));
}

void JobSupervisor::on_report(const JobProgress& progress) {
  if (!trainer_ || trainer_->is_killed) return;
  if (trainer_->has_reported) slowest_step_ = std::max(slowest_step_, trainer_->silence);
  trainer_->has_reported = true;
  trainer_->silence = {};
  // A trainer that is still opening doesn't yet know where its checkpoint stands.
  if (progress.epoch == 0 || !is_training()) {
    record_.progress.state = progress.state;
  } else {
    record_.progress = progress;
  }
}

void JobSupervisor::on_needs(const JobNeeds& needs) {
  if (!trainer_) return;
  if (!is_training()) {
    trainer_->answer = needs;
    return;
  }
  // It has opened, and knows better. It has more cores if its GPU turned out to be of no use.
  const Share used = Demand::of(needs, record_.request.ranks).most;
  record_.share->memory_bytes = used.memory_bytes;
  if (record_.share->cpus.empty())
    record_.share->cores = std::max(record_.share->cores, used.cores);
  system_.save();
}

void JobSupervisor::take_answer(Errand errand, const JobNeeds& needs) {
  ruling_.reset();
  is_model_counted_ = errand == Errand::kTry;
  if (is_model_counted_) {
    needs_->memory_bytes = needs.memory_bytes;
    is_unvetted_ = false;
  } else {
    needs_ = needs;
    record_.output = needs.output;
  }
  try {
    demand_ = Demand::of(*needs_, record_.request.ranks);
  } catch (const Error& error) {
    return enter(JobState::kFailed, error.what());
  }
  // So a job starts untried only on an empty machine, and has that to itself until it has opened.
  if (!is_model_counted_) demand_->most.memory_bytes = kAllMemory;
  if (record_.share && is_model_counted_) record_.share->memory_bytes = demand_->most.memory_bytes;
  if (record_.share && !demand_->is_met_by_gpus_of(*record_.share)) record_.share.reset();
  system_.save();
}

// A job that is to get another trainer keeps its share for that.
void JobSupervisor::free_unused_share() {
  if (!record_.share || is_training()) return;
  if (record_.state != JobState::kRunning || record_.share->is_idle) record_.share.reset();
}

void JobSupervisor::on_error(const std::string& message) {
  if (trainer_) trainer_->error = message;
}

void JobSupervisor::on_lost_rank(const std::string& cause, bool is_hang) {
  if (!trainer_) return;
  trainer_->lost_rank = fmt::format("{} while {}", cause, doing());
  trainer_->has_hung |= is_hang;
}

void JobSupervisor::on_exit(int wait_status) {
  settle_exit(wait_status);
  free_unused_share();
}

void JobSupervisor::settle_exit(int wait_status) {
  const std::string activity = doing();
  const Trainer trainer = *std::exchange(trainer_, std::nullopt);
  if (trainer.answer) return take_answer(trainer.errand, *trainer.answer);
  if (trainer.has_reported && record_.progress.state == kFinishedPhase)
    return enter(JobState::kFinished);
  if (trainer.is_killed) return system_.save();
  if (trainer.error) {
    // At shutdown the cause may be only that the disks are going too. The next daemon will see.
    if (!is_shutting_down_) return enter(JobState::kFailed, *trainer.error);
    system_.log(*trainer.error, true);
    return system_.save();
  }

  const bool was_asked =
      wait_status == 0 || (WIFSIGNALED(wait_status) &&
                           (WTERMSIG(wait_status) == SIGTERM || WTERMSIG(wait_status) == SIGINT));
  if (!was_asked) {
    if (trainer.has_hung) ++hangs_;
    return count_setback(trainer.lost_rank.value_or(
        fmt::format("trainer {} {} while {}", trainer.pid, describe_exit(wait_status), activity)));
  }
  if (trainer.is_told_to_end) return system_.save();
  enter(JobState::kStopped);  // by a signal from the user
}

void JobSupervisor::count_setback(const std::string& what) {
  if (!wants_trainer()) {
    system_.log(what + "; its last checkpoint stands", true);
  } else if (setbacks_ >= record_.request.max_restarts) {
    return enter(
        JobState::kFailed,
        fmt::format("{}, after {} restart{}. Mend the cause, then run \"stoker resume {}\".", what,
                    setbacks_, setbacks_ == 1 ? "" : "s", record_.id));
  } else {
    until_start_ = std::min(kFirstRestartDelay * std::exp2(setbacks_++), kLongestRestartDelay);
    ++record_.restarts;
    system_.log(what + "; going on from its checkpoint", true);
  }
  system_.save();
}

void JobSupervisor::enter(JobState state, const std::string& error) {
  record_.state = state;
  record_.error = error;
  ruling_.reset();
  logged_wait_.clear();
  free_unused_share();
  system_.log(job_state_name(state) + (error.empty() ? "" : ": " + error), !error.empty());
  system_.save();
}

std::string JobSupervisor::doing() const {
  const JobProgress& progress = record_.progress;
  if (!trainer_->has_reported) return "starting";
  if (progress.epoch == 0) return progress.state;
  return fmt::format("{}, at step {} of epoch {}", progress.state, progress.step, progress.epoch);
}

std::string JobSupervisor::shown_state() const {
  if (record_.state == JobState::kFailed) return "failed";
  if (wait() != nullptr) return kQueuedState;
  if (!trainer_) {
    return record_.state == JobState::kRunning ? "starting" : job_state_name(record_.state);
  }
  if (trainer_->is_told_to_end) return "stopping";
  const bool holds_still =
      trainer_->is_killed || (trainer_->has_reported && record_.progress.state == kPausedPhase);
  if (record_.state == JobState::kPaused) return holds_still ? "paused" : "pausing";
  if (holds_still || !trainer_->has_reported) return "starting";
  // Its output is not free for another trainer until the process has gone.
  return record_.progress.state == kFinishedPhase ? "saving" : record_.progress.state;
}

}  // namespace stoker
