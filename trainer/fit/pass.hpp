#pragma once

#include <algorithm>
#include <deque>
#include <optional>
#include <string>

#include "common/os/clock.hpp"
#include "trainer/fit/feed.hpp"
#include "trainer/fit/pass_sums.hpp"

namespace stoker::trainer {

// Of the steps that this process has taken, with the samples of all ranks.
struct Pace {
  std::uint64_t steps = 0;
  std::uint64_t samples = 0;
  Seconds elapsed{};
  Seconds waited{};  // for batches

  double samples_per_second() const { return static_cast<double>(samples) / elapsed.count(); }
  double waiting_share() const { return std::min(1.0, waited / elapsed); }
  Seconds time_for(std::uint64_t other_steps) const;
  Pace& operator+=(const Pace& other);
};

struct PassOptions {
  bool learn;
  bool overlap;                        // queue the next step before this one's scores are read
  std::optional<std::uint64_t> epoch;  // from 1, for messages
  // A step that ruins the weights shows only in the next loss. This scores the last batch again.
  bool proves_last_step = false;
};

// One epoch of training, or one round of scoring, or what is left of either.
class Pass {
 public:
  // Goes on from `sums`, and adds to them. The stream stands at the batch that follows them.
  Pass(Learner& learner, Feed& feed, PassSums& sums, const PassOptions& options);

  bool is_over() const { return sums_.steps >= feed_.stream().steps_per_epoch(); }
  const Pace& pace() const { return pace_; }

  // Throws, perhaps a step late, at a batch with an invalid value, or whose scores aren't finite.
  void step();

  // Finishes the step that the device is working on, if any, so that the learner and the sums
  // agree. It may be called from the stream's wait, or after the wait has thrown. False if a step
  // has failed, and the learner's state is not worth keeping.
  bool settle();

  // Time that is not to count in its pace.
  void leave_out(Clock::duration pause) { start_ += pause; }

 private:
  StepResult finish_step();
  void finish_oldest();
  void require_finite(const StepResult& result, std::string_view when) const;

  Learner& learner_;
  Feed& feed_;
  PassSums& sums_;
  PassOptions options_;
  std::deque<FedBatch> under_way_;
  bool is_sound_ = true;
  Instant start_ = Clock::now();
  Pace pace_;
};

}  // namespace stoker::trainer
