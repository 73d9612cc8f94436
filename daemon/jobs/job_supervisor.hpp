#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

#include "daemon/jobs/job_record.hpp"

namespace stoker {

// What a trainer is started for.
enum class Errand : std::uint8_t {
  kSize,   // to tell the job's needs
  kTry,    // to count the model of a job that must wait, and find what is wrong with it
  kTrain,  // with the job's share
};

// All that a job's supervisor does to the world.
class TrainerControl {
 public:
  virtual ~TrainerControl() = default;
  // `deadline` is how long the trainer may be silent.
  virtual pid_t spawn(Errand errand, Seconds deadline) = 0;
  virtual void signal(pid_t pid, int signal) = 0;
  virtual void set_paused(bool is_paused) = 0;
  virtual bool is_stopped(pid_t pid) = 0;
  virtual std::string whereabouts(pid_t pid) = 0;
  virtual void save() = 0;
  virtual void log(const std::string& message, bool is_warning) = 0;
};

// Brings one job's trainer into line with the state in its record. It is told the time, and makes
// no system call.
//
//   state     event                        action                      next
//   running   tick, and an errand is due   spawn                       running
//   running   a share from the queue       wake the trainer, if any    running
//   running   silent beyond its deadline   kill                        running, or failed
//   running   a rank hangs or dies         (it ends by itself)         running, or failed
//   running   crash                        (it resumes when spawned)   running, or failed
//   running   exit                                                     finished, failed or stopped
//   running   pause                        hold still, lend the cores  paused
//   either    stop                         SIGTERM                     stopped
//   any other resume                       join the queue              running
class JobSupervisor {
 public:
  JobSupervisor(JobRecord& record, TrainerControl& system) : record_(record), system_(system) {}

  // Of a job that someone is still submitting: it learns at once what is wrong with it.
  void vet() { is_unvetted_ = true; }
  void fail(const std::string& error);

  // Nothing if it neither holds a share nor wants one.
  std::optional<Contender> contender() const;
  void obey(const Ruling& ruling);

  void pause();
  void resume();
  void stop();
  // Ends the trainer at a checkpoint, and leaves the state for the next daemon.
  void shut_down();
  void kill();

  void on_tick(Instant now);
  void on_report(const JobProgress& progress);
  void on_needs(const JobNeeds& needs);
  void on_error(const std::string& message);
  void on_lost_rank(const std::string& cause, bool is_hang);
  void on_exit(int wait_status);

  std::optional<pid_t> pid() const {
    return trainer_ ? std::optional(trainer_->pid) : std::nullopt;
  }
  bool needs_ticks() const { return trainer_ || wants_trainer(); }
  const std::optional<JobNeeds>& needs() const { return needs_; }
  bool can_never_fit() const { return needs_ && !demand_; }
  // The ruling by which it waits, if that is all that it does.
  const Ruling* wait() const;
  // The record's state, or the trainer's phase, or a step between two states.
  std::string shown_state() const;

 private:
  struct Trainer {
    pid_t pid = 0;
    Errand errand = Errand::kTrain;
    Seconds age{};
    Seconds silence{};
    bool has_reported = false;
    bool is_told_to_end = false;
    bool is_killed = false;
    bool has_hung = false;
    std::optional<std::string> error;
    std::optional<std::string> lost_rank;
    std::optional<JobNeeds> answer;  // to its errand
  };

  bool wants_trainer() const { return record_.state == JobState::kRunning && !is_shutting_down_; }
  bool is_training() const { return trainer_ && trainer_->errand == Errand::kTrain; }
  bool needs_trial() const { return demand_ && !is_model_counted_ && !record_.share; }
  std::optional<Errand> due_errand() const;
  Seconds deadline() const;
  void start(Errand errand);
  void take_answer(Errand errand, const JobNeeds& needs);
  void free_unused_share();
  void settle_exit(int wait_status);
  void watch(Seconds elapsed);
  void end_trainer();
  void count_setback(const std::string& what);
  void enter(JobState state, const std::string& error = "");
  std::string doing() const;

  JobRecord& record_;
  TrainerControl& system_;
  std::optional<Trainer> trainer_;
  // Each daemon finds them anew, since the machine or its own environment may have changed.
  std::optional<JobNeeds> needs_;
  std::optional<Demand> demand_;
  std::optional<Ruling> ruling_;  // the latest, unless it gave a share
  std::string logged_wait_;
  bool is_unvetted_ = false;
  bool is_model_counted_ = false;  // in the demand, which until then is for all the memory
  WakingTime clock_;
  Seconds until_start_{};
  Seconds slowest_step_{};      // the longest silence that ended well
  std::uint64_t setbacks_ = 0;  // since a trainer last ran well for long
  std::uint64_t hangs_ = 0;     // of those, the ones that may have been a slow step
  bool is_shutting_down_ = false;
};

}  // namespace stoker
