#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>
#include <vector>

#include "common/os/descriptor.hpp"

namespace stoker::trainer {

// What to do about the results of an earlier run.
enum class EarlierRun : std::uint8_t { kRefuse, kResume, kOverwrite };

// Hears of a run's checkpoints.
class OutputWatcher {
 public:
  virtual ~OutputWatcher() = default;
  // With the checkpoints that are there, once no other trainer can change them. It may throw.
  virtual void on_claim(const std::vector<std::filesystem::path>& checkpoints) = 0;
  virtual void before_checkpoint(const std::filesystem::path& path, std::string_view content) = 0;
  virtual void after_checkpoint() = 0;
};

// A job's "output". Files in it that aren't the trainer's are never touched.
//
// A run that replaces another keeps its checkpoint under a second name until its first results are
// whole. Up to then, the other's results and checkpoint stay as they were.
class OutputDirectory {
 public:
  static constexpr std::string_view kCheckpoint = "checkpoint.h5";
  static constexpr std::string_view kNextCheckpoint = "checkpoint.next.h5";
  static constexpr std::string_view kModel = "model.keras";
  static constexpr std::string_view kHistory = "history.json";
  static constexpr std::string_view kResolvedJob = "resolved_job.json";
  static constexpr std::string_view kLossCurve = "loss_curve.svg";
  static constexpr std::string_view kTestScores = "test_scores.json";
  static constexpr std::array kOwnFiles{kTestScores,  kModel,      kHistory,       kLossCurve,
                                        kResolvedJob, kCheckpoint, kNextCheckpoint};

  // Refuses at once what claim() would, but changes nothing: a job that fails to open leaves no
  // trace.
  OutputDirectory(std::filesystem::path path, EarlierRun earlier, OutputWatcher* watcher = nullptr);

  // Those that are there, the newer run's first.
  static std::vector<std::filesystem::path> checkpoints_in(const std::filesystem::path& path);

  // Every file there that is the trainer's, kept models and event files included.
  static std::vector<std::filesystem::path> results_in(const std::filesystem::path& path);

  static bool is_locked(const std::filesystem::path& path);

  // Refuses a file that the job reads and the trainer would replace.
  void protect(const std::filesystem::path& input) const;
  // Refuses a folder in it that could not be made or written to.
  void require_folder(std::string_view name) const;

  // From now on nothing is written.
  void only_pretend() { pretends_ = true; }
  bool pretends() const { return pretends_; }

  // For a run that knows the newer checkpoint for its own: the other is of the run it replaces.
  void resume_only_newer() { resumes_only_newer_ = true; }

  // Creates the directory and locks it against other trainers. Returns the checkpoints to resume
  // from, if that is asked for.
  std::vector<std::filesystem::path> claim();
  std::vector<std::filesystem::path> checkpoints_to_resume() const;
  void note_resuming(const std::filesystem::path& checkpoint);
  // True until results_are_whole(), for a run that replaces another.
  bool is_replacing() const { return is_replacing_; }

  void write_checkpoint(std::string_view content, const std::function<void()>& while_writing) const;
  void write(std::string_view name, std::string_view content,
             const std::function<void()>& while_writing) const;
  void remove(std::string_view name) const;
  void results_are_whole();

  // True if every file of an epoch is there and `history`, which is written last, is what
  // history.json holds.
  bool is_up_to_date(std::string_view history) const;

 private:
  Descriptor lock() const;
  void check_earlier_run() const;

  std::filesystem::path path_;
  EarlierRun earlier_;
  OutputWatcher* watcher_;
  Descriptor lock_;
  bool pretends_ = false;
  bool resumes_only_newer_ = false;
  bool is_replacing_ = false;
};

}  // namespace stoker::trainer
