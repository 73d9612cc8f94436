#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/os/clock.hpp"
#include "common/shm/control.hpp"
#include "daemon/streams/exertion.hpp"
#include "daemon/streams/python_deadlines.hpp"

namespace stoker {

// All that the supervisor does to the world.
class WorkerControl {
 public:
  virtual ~WorkerControl() = default;
  // Nothing while the worker is on its way: call again.
  virtual std::optional<pid_t> spawn(std::uint32_t worker) = 0;
  virtual void kill(pid_t pid) = 0;
  // Whether a killed process is sure to execute no further instruction of its own.
  virtual bool is_fenced(pid_t pid, bool obeys_membarrier) = 0;
  // Such as "stopped" or "in folio_wait_bit".
  virtual std::string whereabouts(pid_t pid) = 0;
  virtual std::optional<ProcessUsage> usage(pid_t pid) = 0;
  virtual void log(const std::string& message) = 0;

  // Workers that run Python need these too.
  virtual void on_exit(pid_t /*pid*/) {}
  virtual void ask_for_stack(pid_t /*pid*/) {}
  // What it has written since the last call, when asked or as it crashed.
  virtual std::string read_stack(std::uint32_t /*worker*/) { return ""; }
};

// Keeps one crew's workers alive and working. It is told the time, and makes no system call.
//
//   state     event                      action                            next
//   vacant    tick                       spawn                             running
//   running   silent beyond its deadline kill                              dying
//   running   the same, but it computes  wait, if this work hung before    running
//   running   the same, and it spins     end the stream: a damaged file    vacant
//   running   exit                       hand on its claim                 vacant
//   dying     fenced, or exit            hand on its claim                 vacant
//
// A worker beyond the employed number is told to exit once it is between two pieces of work, and is
// not replaced. One that runs Python is asked for its stack before it is killed, and the loss of
// unrepeatable work ends the stream.
class Supervisor {
 public:
  // Killed workers that the kernel may hold before no more are started.
  static constexpr std::size_t kMostUnreaped = 16;

  Supervisor(ControlBlock& control, WorkerControl& system, Timeouts timeouts);

  void on_tick(Instant now);
  // `wait_status` is waitpid's. Processes of other crews are ignored.
  void on_exit(pid_t pid, int wait_status, Instant now);
  // At first every slot is employed.
  void employ(std::uint32_t workers);
  // Kills every worker, for good.
  void stop();

  std::optional<pid_t> pid_of(std::uint32_t index) const;  // unless it is being replaced
  std::uint64_t restarts() const { return control_.restarts.load(std::memory_order_relaxed); }

 private:
  enum class State : std::uint8_t { kVacant, kRunning, kDying };
  struct Worker {
    State state = State::kVacant;
    pid_t pid = 0;
    std::uint64_t heartbeats = 0;
    Seconds silence{};
    Exertion exertion;                // during that silence, if it holds work
    std::uint32_t failed_starts = 0;  // in a row
    bool was_told_to_retire = false;
    bool may_have_met_bad_page = false;      // it crashed, or hung in the kernel
    bool was_preparing = false;              // during that silence
    std::optional<Seconds> asked_for_stack;  // at this point of it
    std::string stack;
  };
  struct Setbacks {
    std::uint64_t serial = 0;
    std::uint32_t hangs = 0;
    std::uint32_t crashes = 0;
    std::uint32_t kills = 0;
  };

  void watch(std::uint32_t index, Seconds elapsed, bool has_work);
  void watch_python(std::uint32_t index, const Claim& claim);
  bool has_told_stack(std::uint32_t index);
  void report_stack(std::uint32_t index);
  bool gives_up_over_lost_iterator(std::uint32_t index, const std::optional<Claim>& claim,
                                   ErrorKind kind, const std::string& what);
  bool is_spinning(std::uint32_t index, const Claim& claim) const;
  void replace_silent(std::uint32_t index, const std::optional<Claim>& claim);
  Seconds deadline(std::uint32_t index, const std::optional<Claim>& claim);
  void count_death(std::uint32_t index, int wait_status);
  void vacate(std::uint32_t index, Instant now);
  void fill_vacancies();
  void watch_progress(Seconds elapsed, bool has_work);
  void give_up(ErrorKind kind, const std::string& message);
  Setbacks& setbacks_of(const Claim& claim);
  std::string doing(std::uint32_t index, const std::optional<Claim>& claim) const;

  ControlBlock& control_;
  WorkerControl& system_;
  Timeouts timeouts_;
  std::optional<PythonDeadlines> python_;
  std::vector<Worker> workers_;
  std::uint32_t employed_;
  std::vector<pid_t> unreaped_;
  std::map<std::uint32_t, Setbacks> setbacks_;  // by entry
  WakingTime clock_;
  Instant last_tick_;
  Seconds slowest_step_{};  // the longest recent silence that ended well
  StallClock stall_;
  Seconds runnable_lead_{};  // how much more of the stall silent workers were runnable than not
  Seconds with_unreaped_{};
  std::uint64_t last_serial_ = 0;
  bool stopped_ = false;
};

}  // namespace stoker
