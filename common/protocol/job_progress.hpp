#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace stoker {

// The two phases that the daemon acts on.
inline constexpr const char* kPausedPhase = "paused";
inline constexpr const char* kFinishedPhase = "finished";

// What the daemon sends on a submitted job's lifeline.
inline constexpr char kPauseOrder = 'p';
inline constexpr char kResumeOrder = 'r';

// What a trainer tells the daemon, and `status` shows under "jobs".
struct JobProgress {
  std::string name;         // the job file
  std::string state;        // "training" or "validating"
  std::string device;       // "cpu", "cuda:0"
  std::uint64_t epoch = 0;  // from 1
  std::uint64_t epochs = 0;
  std::uint64_t step = 0;  // finished in this epoch
  std::uint64_t steps = 0;
  std::optional<double> loss;
  double samples_per_second = 0;
};

}  // namespace stoker
