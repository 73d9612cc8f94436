#pragma once

#include <cstdint>
#include <vector>

namespace stoker::trainer {

// All that training changes, on the host. Each array is laid out as Graph::weights says.
struct LearnedState {
  std::vector<float> weights;
  std::vector<float> momenta;  // Adam's
  std::vector<float> velocities;
  std::uint64_t iterations = 0;

  static LearnedState starting_from(const std::vector<float>& start) {
    return {start, std::vector<float>(start.size()), std::vector<float>(start.size())};
  }
};

}  // namespace stoker::trainer
