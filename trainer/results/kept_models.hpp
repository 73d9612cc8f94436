// The models/epoch_N.keras of a job's "output".
//
// Users give their own files such names, so the trainer's are known by their zip comment. That has
// the epoch and its loss, which also tells one run's from another's.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/results/history.hpp"

namespace stoker::trainer {

struct ModelsToKeep {
  enum class Kind : std::uint8_t { kBest, kAll, kLatest };
  Kind kind = Kind::kAll;
  std::uint64_t latest = 0;
};

class KeptModels {
 public:
  static constexpr std::string_view kFolder = "models";

  // The trainer's, of any run.
  static std::vector<std::filesystem::path> files_in(const std::filesystem::path& output);
  // Refuses a file that is not the trainer's and has the name of one of so many epochs' models.
  static void require_free_names(const std::filesystem::path& output, std::uint64_t epochs);

  // Takes over those that are of an epoch in `history`, and removes the trainer's others.
  KeptModels(const std::filesystem::path& output, const History& history,
             std::function<void()> while_working);

  bool has(std::uint64_t epoch) const { return epochs_.contains(epoch); }

  // `keras_file` is of the history's last epoch.
  void add(const History& history, std::string keras_file);
  void keep_only(std::uint64_t first_epoch, std::uint64_t last_epoch);

 private:
  std::filesystem::path folder_;
  std::function<void()> while_working_;
  std::set<std::uint64_t> epochs_;
};

}  // namespace stoker::trainer
