#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>

#include "common/os/descriptor.hpp"

namespace stoker::trainer {

// What to do about the results of an earlier run.
enum class EarlierRun : std::uint8_t { kRefuse, kResume, kOverwrite };

// A job's "output". Files in it that aren't the trainer's are never touched.
class OutputDirectory {
 public:
  static constexpr std::string_view kCheckpoint = "checkpoint.h5";
  static constexpr std::string_view kModel = "model.keras";
  static constexpr std::string_view kHistory = "history.json";
  static constexpr std::string_view kResolvedJob = "resolved_job.json";
  static constexpr std::string_view kLossCurve = "loss_curve.svg";
  static constexpr std::string_view kTestScores = "test_scores.json";
  // The checkpoint is last, so that an --overwrite that is cut short leaves a run that can be
  // resumed.
  static constexpr std::array kOwnFiles{kTestScores, kModel,       kHistory,
                                        kLossCurve,  kResolvedJob, kCheckpoint};

  // Refuses at once what claim() would, but changes nothing: a job that fails to open leaves no
  // trace.
  OutputDirectory(std::filesystem::path path, EarlierRun earlier);

  // Refuses a file that the job reads and the trainer would replace.
  void protect(const std::filesystem::path& input) const;

  // Creates the directory and locks it against other trainers. Returns the checkpoint to resume
  // from.
  std::optional<std::filesystem::path> claim();
  // Runs once an earlier run's results are dealt with, and before any are written.
  std::function<void()> after_claim;

  void write(std::string_view name, std::string_view content,
             const std::function<void()>& while_writing) const;
  void remove(std::string_view name) const;

  // True if every file of an epoch is there and `history`, which is written last, is what
  // history.json holds.
  bool is_up_to_date(std::string_view history) const;

 private:
  void check_earlier_run() const;

  std::filesystem::path path_;
  EarlierRun earlier_;
  Descriptor lock_;
};

}  // namespace stoker::trainer
