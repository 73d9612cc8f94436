// Trains a job, epoch after epoch.
#pragma once

#include <cstdio>
#include <filesystem>
#include <optional>
#include <string>

#include "trainer/fit/history.hpp"
#include "trainer/fit/output_directory.hpp"
#include "trainer/fit/resources.hpp"

namespace stoker::trainer {

struct FitReport {
  History history;
  bool stopped_early = false;
  std::size_t saved_epoch = 0;  // whose weights model.keras has, from 1
  // Of this run's training steps, if it took any.
  std::optional<double> samples_per_second;
  std::optional<double> waiting_share;
};

// `name` is the job's, for the daemon's `status`. Progress goes to `display`.
FitReport fit(Resources& resources, OutputDirectory& output, const std::string& name,
              std::FILE* display);

}  // namespace stoker::trainer
