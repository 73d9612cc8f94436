// Keras's EarlyStopping. It is a pure function of the history, so a checkpoint need not save it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "trainer/fit/monitor.hpp"

namespace stoker::trainer {

struct EarlyStopping {
  Monitor monitor;
  std::uint64_t patience = 0;
  std::optional<double> baseline;
  bool restore_best_weights = false;
  std::uint64_t start_from_epoch = 0;

  struct Verdict {
    bool stop = false;
    std::optional<std::size_t> best_epoch;  // from 0
    double best = 0;
    std::uint64_t waited = 0;
    std::size_t reviewed = 0;
  };

  // `values` are the monitored score's, one for each epoch that measured it.
  Verdict review(std::span<const double> values) const { return review(values, {}); }
  // The same, going on from a verdict on the first of them.
  Verdict review(std::span<const double> values, Verdict verdict) const;
};

}  // namespace stoker::trainer
