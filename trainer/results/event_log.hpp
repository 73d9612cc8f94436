// A run's history as Keras's TensorBoard callback logs it, in train/ and validation/.
#pragma once

#include <optional>
#include <string_view>

#include "trainer/results/event_file.hpp"
#include "trainer/results/history.hpp"

namespace stoker::trainer {

class EventLog {
 public:
  static constexpr std::string_view kTrainFolder = "train";
  static constexpr std::string_view kValidationFolder = "validation";

  // The trainer's, of any run.
  static std::vector<std::filesystem::path> files_in(const std::filesystem::path& output);

  // `validated` is empty for a job without validation.
  EventLog(const std::filesystem::path& output, std::optional<EpochSchedule> validated);

  std::uint64_t epochs() const { return epochs_; }
  // Adds the next one. The optimizer had taken so many steps at its end, and had that rate unless
  // the history tells.
  void add_epoch(const History& history, std::uint64_t iterations, double learning_rate);
  void flush();

 private:
  std::optional<EpochSchedule> validated_;
  EventFile train_;
  EventFile validation_;
  std::uint64_t epochs_ = 0;
};

}  // namespace stoker::trainer
