#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "common/os/cpus.hpp"
#include "trainer/device/backend.hpp"
#include "trainer/ranks/watch.hpp"

namespace stoker::trainer {

// One of some processes, from 0.
struct Seat {
  std::size_t rank = 0;
  std::size_t count = 1;
};

// This process among those that train one model. It is alone until told otherwise, and then no call
// costs anything.
//
// Rank 0 leads. It alone writes, prints, stops and pauses, and no step begins until it says so. So
// wherever it halts, all have taken the same steps.
class Ranks {
 public:
  // Returns once all have come.
  void join(Seat seat, Meeting meeting, Seconds hang_timeout, LossListener on_loss = {});
  // For `check`, which needs none of the others.
  void pretend(Seat seat, bool are_all_here);

  std::size_t rank() const { return all_.rank; }
  std::size_t count() const { return all_.count; }
  bool are_several() const { return all_.count > 1; }
  bool leads() const { return all_.rank == 0; }
  const Seat& on_machine() const { return on_machine_; }
  // Among those of them that may use the same cores.
  const Seat& on_cores() const { return on_cores_; }
  // How many are under this process's limits on memory and processor time, as far as it knows.
  std::size_t under_own_limits() const { return are_one_family_ ? count() : 1; }

  // Every rank makes the same of these calls in the same order.
  std::string take_leaders(std::string own);
  std::vector<std::string> exchange(const std::string& own);
  // Refuses ranks that don't all have the same `text`. `what` follows "rank N has".
  void require_same(const std::string& text, std::string_view what);
  // Null without others. They are tried out first.
  std::unique_ptr<Collectives> connect(Backend& backend);

  // Runs now and then in those calls, and may throw.
  std::function<void()> while_waiting;

  // See Watch.
  void pulse();
  DoingScope doing(Doing what) { return {watch_.get(), what}; }
  void throw_if_ending() const;
  [[noreturn]] void throw_cause_of(const Error& symptom);
  bool has_lost_a_rank() const { return watch_ && watch_->has_lost_a_rank(); }
  // False if this process is the one to tell of it.
  bool hand_over(const std::exception& failure);
  int part(int status);

 private:
  std::vector<std::string> receive();
  void find_neighbours();

  Seat all_;
  Seat on_machine_;
  Seat on_cores_;
  bool are_one_family_ = false;
  std::string address_;
  std::unique_ptr<Watch> watch_;
};

// That seat's part of `cpus`, in whole physical cores where there are enough.
CpuList share_of_cores(const CpuList& cpus, const Seat& seat);

}  // namespace stoker::trainer
