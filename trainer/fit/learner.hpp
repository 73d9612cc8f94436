#pragma once

#include <optional>
#include <vector>

#include "trainer/model/learned_state.hpp"
#include "trainer/model/network.hpp"
#include "trainer/model/objective.hpp"

namespace stoker::trainer {

// A batch as floats on the device: an array for each of the model's inputs, then one for each
// target.
struct Examples {
  std::vector<const float*> arrays;
  std::size_t samples = 0;
};

struct StepResult {
  std::vector<double> scores;                // means over the batch, in the order of score_names()
  std::optional<std::size_t> invalid_array;  // the first with a value outside its valid_range()
};

// Takes the steps of training and of validation. Its arguments outlive it.
class Learner {
 public:
  Learner(Backend& backend, const Graph& graph, const Objective& objective,
          std::size_t most_samples);

  void load(const LearnedState& state);
  LearnedState save();

  // Queues a step. A device that is not the host works on it while the caller fetches a batch.
  void start_step(const Examples& examples, bool learn);
  // Awaits it: the only wait for the device in a step.
  StepResult finish_step();

  // As Keras's `predict`: each output's values for the batch. `examples` needs no targets.
  std::vector<std::vector<float>> predict(const Examples& examples);

  ValueRange valid_range(std::size_t array) const { return checks_[array].range; }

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
  };

  void update_weights();

  Backend& backend_;
  const Graph& graph_;
  const Objective& objective_;
  Network network_;
  std::vector<Check> checks_;  // one for each array
  std::vector<Score> scores_;  // each output's loss, then the metrics
  DeviceArray totals_;         // of the checks, then of the scores
  DeviceArray momenta_;
  DeviceArray velocities_;
  std::uint64_t iterations_ = 0;
  std::size_t samples_ = 0;
};

}  // namespace stoker::trainer
