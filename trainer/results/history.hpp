#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace stoker::trainer {

// Keras's `History.history`: for each score, its value in each epoch that measured it.
using History = std::map<std::string, std::vector<double>>;

inline constexpr std::string_view kValidationPrefix = "val_";
inline constexpr const char* kLearningRate = "learning_rate";

inline std::size_t epochs_in(const History& history) {
  const auto losses = history.find("loss");
  return losses == history.end() ? 0 : losses->second.size();
}

// The prefix alone doesn't tell, since an output's name may start with it.
inline bool is_validation_score(const History& history, const std::string& name) {
  return name.starts_with(kValidationPrefix) &&
         history.contains(name.substr(kValidationPrefix.size()));
}

// The epochs, from 1, in which a score is measured: Keras's `validation_freq`.
struct EpochSchedule {
  std::uint64_t every = 1;
  std::vector<std::uint64_t> listed;  // in its place; ascending, and each once

  bool is_every_epoch() const { return listed.empty() && every == 1; }
  bool includes(std::uint64_t epoch) const {
    return count_through(epoch) > count_through(epoch - 1);
  }
  std::uint64_t count_through(std::uint64_t epoch) const {
    if (listed.empty()) return epoch / every;
    return static_cast<std::uint64_t>(std::ranges::upper_bound(listed, epoch) - listed.begin());
  }
  // Of the value with that index in the history.
  std::uint64_t epoch_of(std::size_t index) const {
    return listed.empty() ? (index + 1) * every : listed.at(index);
  }
};

}  // namespace stoker::trainer
