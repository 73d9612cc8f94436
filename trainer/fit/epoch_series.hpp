#pragma once

#include <functional>
#include <optional>
#include <string>

#include "trainer/fit/history_review.hpp"
#include "trainer/results/checkpoint.hpp"
#include "trainer/results/event_log.hpp"
#include "trainer/results/kept_models.hpp"

namespace stoker::trainer {

// The results to which each epoch adds: kept models and event files. Nothing is logged or removed
// for an epoch until a checkpoint has it, so resuming only ever has to add what is lacking.
class EpochSeries {
 public:
  // The run, as it stands at each call. All of it outlives the series.
  struct Run {
    const Job& job;
    const Checkpoint& state;
    const HistoryReview& review;
    std::uint64_t steps_per_epoch;
    std::function<std::string()> keras_file;  // of the state's weights
    std::function<void()> while_working;
  };

  // For a run that has its starting state, or its checkpoint's.
  explicit EpochSeries(Run run);

  // For an epoch that has just ended and gets no checkpoint: its weights are about to be gone.
  void note_unsaved_epoch();
  // Once a checkpoint has every epoch of the history.
  void update();
  // Removes those of a run that this one replaces.
  void clear();
  // The best epoch, if the job wants its model and it was not kept.
  std::optional<std::size_t> lost_best_epoch() const;

 private:
  KeptModels& models();
  void keep_model();
  void drop_models();
  void log_new_epochs();

  Run run_;
  std::uint64_t first_iteration_ = 0;  // the starting model's optimizer may have taken steps
  std::optional<KeptModels> models_;
  std::optional<EventLog> events_;
};

}  // namespace stoker::trainer
