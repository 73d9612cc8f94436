#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace stoker::trainer {

// All that training changes, on the host. Each array is laid out as Graph::weights says.
struct LearnedState {
  std::vector<float> weights;                       // moving statistics too
  std::map<std::string, std::vector<float>> slots;  // the optimizer's; one left out is zeros
  std::uint64_t iterations = 0;                     // with the seed, it fixes dropout's masks

  static LearnedState starting_from(const std::vector<float>& start) { return {start}; }
};

}  // namespace stoker::trainer
