#pragma once

#include <optional>
#include <string>

#include "trainer/fit/epoch_series.hpp"
#include "trainer/fit/history_review.hpp"
#include "trainer/fit/resources.hpp"
#include "trainer/model/learner.hpp"
#include "trainer/results/checkpoint.hpp"
#include "trainer/results/output_directory.hpp"

namespace stoker::trainer {

// Holds the state of a run, and decides when it goes to the disk. Whatever saves needs a
// learner that is between steps. Nothing that holds NaN or infinity is ever written.
class Checkpointer {
 public:
  // Claims `output`, and brings the learner and the streams to its checkpoint, or to the start.
  // It is null for a rank other than 0, which takes its state from that one, and never saves.
  Checkpointer(Resources& resources, Learner& learner, OutputDirectory* output);

  // The caller adds to its sums and history. `learned` is as of the latest capture().
  Checkpoint& state() { return state_; }
  const Checkpoint& state() const { return state_; }
  // Where the checkpoint on the disk stands.
  const std::optional<Place>& saved_place() const { return saved_place_; }
  const HistoryReview& review() const { return review_; }
  // The epoch, from 1, whose weights model.keras has by "restore_best_weights".
  std::optional<std::size_t> restored_epoch() const;

  // Fetches what the learner has learned.
  void capture();
  // For an epoch that has been captured and added to the history: applies the job's rules, and
  // writes the checkpoint and the results, now or soon.
  void save_epoch();
  // Writes a checkpoint of this moment, unless that is the one on the disk.
  void save_now();
  // Before the first step, so that resuming finds this run, and not one that it is to replace.
  void save_start();

  // The timer. A step that ruins the weights shows only in the next one's loss, so a state is held
  // back until another step has gone well, or the data has been a while in coming.
  // It calls `settle` before it needs the scores of all steps so far.
  void after_step(const std::function<void()>& settle);
  bool is_due_while_waiting() const;

 private:
  void take_up_output();
  void restart_reordered_pass();
  void share_state();
  void resume_first_that_fits(std::span<const std::filesystem::path> checkpoints);
  void resume(const std::filesystem::path& path);
  void restore_results();
  void review_history();
  std::string keras_file(const LearnedState& learned, std::span<const float> weights) const;
  void write_checkpoint(Checkpoint& checkpoint);
  void write_results(const LearnedState& learned);
  void write(std::string_view name, std::string_view content);
  Stream* validation() const;

  Resources& resources_;
  const Job& job_;
  Learner& learner_;
  OutputDirectory* output_;
  RunIdentity identity_;
  std::string model_;
  Checkpoint state_;
  HistoryReview review_;
  std::optional<EpochSeries> series_;          // none while the output only pretends
  std::optional<LearnedState> unsaved_epoch_;  // whose results go with the next checkpoint
  Seconds saving_time_{};
  bool has_same_order_ = true;  // as the checkpoint that it resumed
  std::optional<Checkpoint> held_back_;
  std::optional<Place> saved_place_;
  Instant last_save_ = Clock::now();
  Instant last_step_ = Clock::now();
};

}  // namespace stoker::trainer
