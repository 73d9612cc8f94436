#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace stoker::trainer {

// What the steps of a pass add up to. A checkpoint holds it, so an epoch's scores don't depend on
// how often the epoch was interrupted.
struct PassSums {
  std::uint64_t steps = 0;
  std::uint64_t samples = 0;
  std::vector<double> score_sums;  // over samples

  void add(std::span<const double> step_scores, std::size_t step_samples) {
    score_sums.resize(step_scores.size());
    for (std::size_t i = 0; i < step_scores.size(); ++i) {
      score_sums[i] += step_scores[i] * static_cast<double>(step_samples);
    }
    ++steps;
    samples += step_samples;
  }

  double mean_score(std::size_t index) const {
    return score_sums[index] / static_cast<double>(samples);
  }

  bool operator==(const PassSums&) const = default;
};

}  // namespace stoker::trainer
