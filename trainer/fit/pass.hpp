// One epoch of training, or the validation after it.
#pragma once

#include <functional>
#include <vector>

#include "common/os/clock.hpp"
#include "trainer/fit/feed.hpp"

namespace stoker::trainer {

// So far, or in the end.
struct PassTotals {
  std::uint64_t steps = 0;
  std::uint64_t samples = 0;
  std::vector<double> score_sums;  // over samples
  Seconds elapsed{};
  Seconds waited{};  // for batches

  double mean_score(std::size_t index) const {
    return score_sums[index] / static_cast<double>(samples);
  }
  double samples_per_second() const { return static_cast<double>(samples) / elapsed.count(); }
};

struct PassOptions {
  std::uint64_t epoch;  // from 0
  bool learn;
  bool overlap;  // fetch the next batch while the device computes
  std::function<void(const PassTotals&)> after_step;
};

// Throws at the first batch with an invalid value, or whose scores aren't finite.
PassTotals run_pass(Learner& learner, Feed& feed, const PassOptions& options);

}  // namespace stoker::trainer
