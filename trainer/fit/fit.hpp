// Trains a job, epoch after epoch.
#pragma once

#include <optional>

#include "trainer/fit/scoring.hpp"
#include "trainer/results/checkpoint.hpp"
#include "trainer/results/output_directory.hpp"

namespace stoker::trainer {

struct FitReport {
  History history;
  bool stopped_early = false;
  std::optional<Place> interrupted_at;  // by a signal
  std::size_t saved_epoch = 0;          // whose weights model.keras has, from 1; or 0
  std::optional<Scores> test;
  // Of this run's training steps, if it took any.
  std::optional<double> samples_per_second;
  std::optional<double> waiting_share;
  std::optional<std::string> bottleneck;
  std::optional<std::string> verdict;
  Pace last_epoch;  // its training steps, as far as this run took them
  bool has_locked_ring = false;
};

// All that fit() does before its first step, but for writing.
void rehearse(Resources& resources, OutputDirectory& output, ProgressDisplay& display);

// When asked to stop, it writes a checkpoint and returns. Only rank 0 has an `output`.
FitReport fit(Resources& resources, OutputDirectory* output, ProgressDisplay& display);

}  // namespace stoker::trainer
