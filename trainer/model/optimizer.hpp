// Keras's optimizers, over the one array in which a model's trainable weights lie.
#pragma once

#include <map>
#include <string>

#include "trainer/model/graph.hpp"
#include "trainer/model/learned_state.hpp"
#include "trainer/model/optimizer_settings.hpp"

namespace stoker::trainer {

// Its arguments outlive it.
class Optimizer {
 public:
  Optimizer(Backend& backend, const Graph& graph, const OptimizerSettings& settings);

  // All of the state but its weights.
  void load(const LearnedState& state);
  void save(LearnedState& state) const;

  std::uint64_t iterations() const { return iterations_; }
  // In place of the settings' own, unless they have a schedule.
  void set_learning_rate(double rate) { learning_rate_ = rate; }

  // Spoils `gradients`.
  void update(float* gradients, float* weights);

 private:
  void clip(float* gradients);
  void clip_norm(std::size_t count, float* gradients);
  void update_as_adam(float learning_rate, const float* gradients, float* weights);
  float* slot(const std::string& name) const;  // null if these settings have none

  Backend& backend_;
  const Graph& graph_;
  const OptimizerSettings& settings_;
  std::map<std::string, DeviceArray> slots_;
  DeviceArray squared_norm_;
  double learning_rate_ = settings_.learning_rate;
  std::uint64_t iterations_ = 0;
};

}  // namespace stoker::trainer
