#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

#include "daemon/jobs/job_record.hpp"

namespace stoker {

// All that a job's supervisor does to the world.
class TrainerControl {
 public:
  virtual ~TrainerControl() = default;
  virtual pid_t spawn() = 0;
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
//   running   tick, and no trainer         spawn                       running
//   running   silent beyond its deadline   kill                        running, or failed
//   running   crash                        (it resumes when spawned)   running, or failed
//   running   exit                                                     finished, failed or stopped
//   running   pause                        the trainer holds still     paused
//   either    stop                         SIGTERM                     stopped
//   any other resume                       wake the trainer, or spawn  running
class JobSupervisor {
 public:
  JobSupervisor(JobRecord& record, TrainerControl& system) : record_(record), system_(system) {}

  void pause();
  void resume();
  void stop();
  // Ends the trainer at a checkpoint, and leaves the state for the next daemon.
  void shut_down();
  void kill();

  void on_tick(Instant now);
  void on_report(const JobProgress& progress);
  void on_error(const std::string& message);
  void on_exit(int wait_status);

  std::optional<pid_t> pid() const {
    return trainer_ ? std::optional(trainer_->pid) : std::nullopt;
  }
  bool needs_ticks() const { return trainer_ || wants_trainer(); }
  // The record's state, or the trainer's phase, or a step between two states.
  std::string shown_state() const;

 private:
  struct Trainer {
    pid_t pid = 0;
    Seconds age{};
    Seconds silence{};
    bool has_reported = false;
    bool is_told_to_end = false;
    bool is_killed = false;
    std::optional<std::string> error;
  };

  bool wants_trainer() const { return record_.state == JobState::kRunning && !is_shutting_down_; }
  void start();
  void watch(Seconds elapsed);
  void end_trainer();
  void count_setback(const std::string& what);
  void enter(JobState state, const std::string& error = "");
  std::string doing() const;

  JobRecord& record_;
  TrainerControl& system_;
  std::optional<Trainer> trainer_;
  WakingTime clock_;
  Seconds until_start_{};
  Seconds slowest_step_{};      // the longest silence that ended well
  std::uint64_t setbacks_ = 0;  // since a trainer last ran well for long
  std::uint64_t hangs_ = 0;     // of those, the ones that may have been a slow step
  bool is_shutting_down_ = false;
};

}  // namespace stoker
