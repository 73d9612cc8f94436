#pragma once

#include <optional>
#include <span>
#include <vector>

#include "trainer/model/graph.hpp"
#include "trainer/model/objective.hpp"

namespace stoker::trainer {

struct StepResult {
  std::vector<double> scores;                // over the batch; see scores_from_tallies()
  std::optional<std::size_t> invalid_array;  // the first with a value outside its valid_range()
};

// One of the model's outputs, and where its loss's gradient goes if that is wanted.
struct Prediction {
  const float* values;
  const float* logits;  // if it has any
  float* gradient;
};

// All that a step measures, gathered in one array on the device so that one copy fetches it. A
// batch's `arrays` are the model's inputs and then its targets. The arguments outlive it.
class Scoreboard {
 public:
  // Refuses class weights that don't fit the model.
  Scoreboard(Backend& backend, const Graph& graph, const Objective& objective);

  std::size_t sample_floats(std::size_t array) const { return checks_[array].sample_floats; }
  ValueRange valid_range(std::size_t array) const { return checks_[array].range; }

  // After the forward pass. If it is to `learn`, this fills in the predictions' gradients.
  void score(std::span<const Prediction> predictions, std::span<const float* const> arrays,
             std::size_t samples, bool learn);
  // After the backward pass, if any, to whose `gradients` it adds the regularisers'.
  void penalize(const float* weights, float* gradients);

  // Awaits the device.
  StepResult read();

 private:
  struct Check {
    std::size_t sample_floats;
    ValueRange range;
  };
  struct Score {
    std::size_t output;
    ScoreFormula formula;
    std::size_t sample_rows;
    std::size_t width;
    bool reads_logits;
    // Of a score that comes from counts.
    std::size_t threshold_count = 0;
    DeviceArray thresholds{nullptr, nullptr};
  };

  const Score& add_score(std::size_t output, const Measure& measure);
  void upload_class_weights();

  Backend& backend_;
  const Graph& graph_;
  const Objective& objective_;
  std::vector<Check> checks_;  // one for each array
  std::vector<Score> scores_;  // each output's loss, then the metrics
  std::vector<const Weight*> penalized_;
  std::size_t counts_ = 0;
  DeviceArray totals_{nullptr, nullptr};  // of the checks, the scores, the penalties and the counts
  DeviceArray class_weights_{nullptr, nullptr};
  std::size_t weighted_classes_ = 0;
  std::size_t samples_ = 0;
};

}  // namespace stoker::trainer
