#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace stoker {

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
