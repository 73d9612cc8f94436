#pragma once

#include <span>
#include <string>

#include "trainer/results/history.hpp"

namespace stoker::trainer {

// The score that a rule goes by, as in Keras's callbacks.
struct Monitor {
  std::string name = "val_loss";
  bool higher_is_better = false;
  double min_delta = 0;
  EpochSchedule measured;

  bool improves(double value, double on) const {
    return higher_is_better ? value - min_delta > on : value + min_delta < on;
  }

  std::span<const double> values_in(const History& history) const {
    const auto found = history.find(name);
    return found == history.end() ? std::span<const double>() : found->second;
  }
};

}  // namespace stoker::trainer
