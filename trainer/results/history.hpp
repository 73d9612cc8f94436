#pragma once

#include <map>
#include <string>
#include <vector>

namespace stoker::trainer {

// Keras's `History.history`: for each score, its value in each epoch.
using History = std::map<std::string, std::vector<double>>;

inline std::size_t epochs_in(const History& history) {
  return history.empty() ? 0 : history.begin()->second.size();
}

}  // namespace stoker::trainer
