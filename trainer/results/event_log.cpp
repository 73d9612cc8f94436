#include "trainer/results/event_log.hpp"

#include <utility>

namespace stoker::trainer {

std::vector<std::filesystem::path> EventLog::files_in(const std::filesystem::path& output) {
  std::vector<std::filesystem::path> files;
  for (const std::string_view folder : {kTrainFolder, kValidationFolder}) {
    std::ranges::copy(EventFile::files_in(output / folder), std::back_inserter(files));
  }
  return files;
}

EventLog::EventLog(const std::filesystem::path& output, std::optional<EpochSchedule> validated)
    : validated_(std::move(validated)),
      train_(output / kTrainFolder),
      validation_(output / kValidationFolder) {}

void EventLog::add_epoch(const History& history, std::uint64_t iterations, double learning_rate) {
  const std::uint64_t step = epochs_++;
  for (const auto& [name, values] : history) {
    if (name == kLearningRate) {
      learning_rate = values.at(step);
    } else if (!validated_ || !is_validation_score(history, name)) {
      train_.add("epoch_" + name, step, values.at(step));
    } else if (validated_->includes(epochs_)) {
      const std::string score = name.substr(kValidationPrefix.size());
      const double value = values.at(validated_->count_through(step));
      validation_.add("evaluation_" + score + "_vs_iterations", iterations, value);
      validation_.add("epoch_" + score, step, value);
    }
  }
  train_.add("epoch_learning_rate", step, learning_rate, EventFile::Value::kMayChange);
}

void EventLog::flush() {
  train_.flush();
  if (validated_) validation_.flush();
}

}  // namespace stoker::trainer
