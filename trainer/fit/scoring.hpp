// Runs the model that a job has saved over the stream `test` of its resources.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "trainer/fit/pass.hpp"
#include "trainer/fit/progress_text.hpp"
#include "trainer/fit/resources.hpp"

namespace stoker::trainer {

// By Keras's names, the loss first.
using Scores = std::vector<std::pair<std::string, double>>;

Scores mean_scores(const Job& job, const PassSums& sums);
std::string format_scores(const Scores& scores);
Json scores_json(const Scores& scores);

// The model.keras in the job's "output", on the device, with the stream that it is to run over.
class SavedModel {
 public:
  SavedModel(Resources& resources, ProgressDisplay& display);

  // These throw Interrupted when asked to stop.
  Scores score();
  // Calls `take` for each batch of one pass, with the values of each output.
  using Predictions = std::vector<std::vector<float>>;
  void predict(const std::function<void(const Batch&, const Predictions&)>& take);

  const Pace& pace() const { return pace_; }
  bool has_locked_ring() const { return feed_.has_locked_ring(); }

 private:
  void begin(Phase phase);
  void show_progress();

  Resources& resources_;
  ProgressDisplay& display_;
  Learner learner_;
  Feed feed_;
  Pace pace_;
};

}  // namespace stoker::trainer
