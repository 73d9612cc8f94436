#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "common/error.hpp"
#include "trainer/ranks/hang.hpp"
#include "trainer/ranks/meeting.hpp"

namespace stoker::trainer {

// Keeps a rank's links, and sees to it that the end of one rank is the end of all.
//
//   what happens               who sees it             then
//   another rank has an Error  rank 0, by a note       it throws that, as if it were its own
//   another dies or hangs      rank 0                  it throws an Error that names the rank
//   rank 0 ends                the others, by a note   they end with its status, and say nothing
//   rank 0 dies or is silent   the others              they say so, and end
//
// A SpecError counts only once rank 0 waits for others. Until then it may come to the same one,
// which is then the job's and no rank's.
//
// The main thread learns of it in its next wait. If that is inside a library, which may wait for
// ever, a thread of this class ends the process.
class Watch {
 public:
  Watch(std::size_t rank, Meeting meeting, Seconds timeout, LossListener on_loss);

  // For messages: where each rank runs.
  void name_ranks(std::vector<std::string> names);

  // On every link.
  void send(std::string_view bytes);
  // One from each link. Calls `while_waiting` now and then, which may throw.
  std::vector<std::string> receive(const std::function<void()>& while_waiting);

  // The main thread has got somewhere.
  void pulse();
  // Returns what it did before.
  Doing set_doing(Doing doing);

  void throw_if_ending() const;
  // For what follows from another rank's failure: throws that, or else `symptom`.
  [[noreturn]] void throw_cause_of(const Error& symptom);
  // True if the run ends because a rank died or hung, so that another try may go well.
  bool has_lost_a_rank() const;

  // For a rank other than 0, which leaves the telling to that one.
  void hand_over(const std::exception& failure);
  // Rank 0 gives all the others its status, and each returns it. That of a signal is negative.
  int part(int status);

 private:
  struct Peer {
    std::size_t rank;
    Link link;
    pid_t child = 0;
    std::deque<std::string> inbox;
    Activity activity;
    bool is_given_up = false;
  };
  struct Ending {
    std::string message;  // empty if rank 0 has told it
    ErrorKind kind = ErrorKind::kOther;
    bool is_loss = false;
    int status = 1;
    Instant time = Clock::now();
  };

  void keep_watch(const std::stop_token& stop);
  bool wait_until(const std::function<bool()>& is_done, Seconds patience);
  // These need the mutex.
  void tend(int milliseconds);
  void act_on(Peer& peer, Note note);
  void keep_time();
  void look_for_hangs();
  void note_death(Peer& peer);
  void lose(const std::string& cause, bool is_hang, std::string_view sequel);
  void end_with(Ending ending);
  void send_all(Note::Kind kind, std::string_view bytes);
  std::string name_of_rank(std::size_t rank) const;
  int leave();

  const std::size_t rank_;
  const Seconds timeout_;
  const pid_t parent_;  // if that is rank 0
  const LossListener on_loss_;
  std::atomic<Doing> doing_ = Doing::kWorking;
  std::atomic<bool> has_pulsed_ = false;
  std::atomic<bool> is_ending_ = false;

  mutable std::mutex mutex_;
  std::vector<Peer> peers_;
  std::vector<std::string> names_;
  std::optional<Ending> ending_;
  std::optional<std::string> refusal_;  // another rank's SpecError
  Activity own_;
  WakingTime clock_;
  Instant last_look_;
  Instant last_beat_;
  bool has_passed_on_signal_ = false;

  std::jthread thread_;
};

// Says what the main thread does while it lives. `watch` may be null.
class DoingScope {
 public:
  DoingScope(Watch* watch, Doing doing)
      : watch_(watch), before_(watch != nullptr ? watch->set_doing(doing) : doing) {}
  DoingScope(const DoingScope&) = delete;
  DoingScope& operator=(const DoingScope&) = delete;
  ~DoingScope() {
    if (watch_ != nullptr) watch_->set_doing(before_);
  }

 private:
  Watch* watch_;
  Doing before_;
};

}  // namespace stoker::trainer
