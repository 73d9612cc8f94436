#pragma once

#include <vector>

#include "trainer/model/network.hpp"
#include "trainer/model/optimizer.hpp"
#include "trainer/model/scoreboard.hpp"

namespace stoker::trainer {

// A batch as floats on the device: an array for each of the model's inputs, then one for each
// target.
struct Examples {
  std::vector<const float*> arrays;
  std::size_t samples = 0;
};

// Takes the steps of training and of validation. Its arguments outlive it.
class Learner {
 public:
  // `seed` is for dropout.
  Learner(Backend& backend, const Graph& graph, const Objective& objective,
          std::size_t most_samples, std::uint64_t seed = 0);

  // After this, a step of that size allocates nothing on the device.
  void prepare(std::size_t samples, bool learn);

  void load(const LearnedState& state);
  LearnedState save();
  void set_learning_rate(double rate) { optimizer_.set_learning_rate(rate); }

  // Queues a step. A device that is not the host works on it while the caller fetches a batch.
  void start_step(const Examples& examples, bool learn);
  // Awaits it: the only wait for the device in a step.
  StepResult finish_step() { return scoreboard_.read(); }

  // As Keras's `predict`: each output's values for the batch. `examples` needs no targets.
  std::vector<std::vector<float>> predict(const Examples& examples);

  ValueRange valid_range(std::size_t array) const { return scoreboard_.valid_range(array); }

 private:
  Backend& backend_;
  const Graph& graph_;
  std::uint64_t seed_;
  Scoreboard scoreboard_;
  Network network_;
  Optimizer optimizer_;
};

}  // namespace stoker::trainer
