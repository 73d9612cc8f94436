#include "trainer/model/optimizer.hpp"

#include <cmath>

namespace stoker::trainer {
namespace {

float single(double value) {
  return static_cast<float>(value);
}

}  // namespace

std::vector<std::string> OptimizerSettings::slots() const {
  std::vector<std::string> names;
  if (is_adam()) {
    names = {kMomenta, kVelocities};
    if (amsgrad) names.emplace_back(kPeakVelocities);
    return names;
  }
  if (kind == Kind::kRmsProp) names.emplace_back(kVelocities);
  if (momentum != 0) names.emplace_back(kMomenta);
  if (centered) names.emplace_back(kAverageGradients);
  return names;
}

Optimizer::Optimizer(Backend& backend, const Graph& graph, const OptimizerSettings& settings)
    : backend_(backend), graph_(graph), settings_(settings), squared_norm_(backend.allocate(1)) {
  for (const std::string& name : settings.slots()) {
    slots_.emplace(name, backend.allocate(graph.trainable_floats));
  }
}

void Optimizer::load(const LearnedState& state) {
  for (const auto& [name, array] : slots_) {
    if (const auto saved = state.slots.find(name); saved != state.slots.end()) {
      backend_.write(std::span(saved->second).first(graph_.trainable_floats), array.get());
    } else {
      backend_.run(Fill{graph_.trainable_floats, 0, array.get()});
    }
  }
  iterations_ = state.iterations;
}

void Optimizer::save(LearnedState& state) const {
  for (const auto& [name, array] : slots_) {
    std::vector<float>& values = state.slots[name];
    values.resize(graph_.weight_floats);
    backend_.read(array.get(), std::span(values).first(graph_.trainable_floats));
  }
  state.iterations = iterations_;
}

void Optimizer::update(float* gradients, float* weights) {
  const std::size_t count = graph_.trainable_floats;
  const float rate =
      single(settings_.schedule ? settings_.schedule->rate_after(static_cast<double>(iterations_))
                                : learning_rate_);
  ++iterations_;
  clip(gradients);
  if (settings_.weight_decay != 0) {
    backend_.run(
        Combine{count, 1, weights, -single(settings_.weight_decay) * rate, weights, weights});
  }
  const float momentum = single(settings_.momentum);
  if (settings_.is_adam()) {
    update_as_adam(rate, gradients, weights);
  } else if (settings_.kind == OptimizerSettings::Kind::kRmsProp) {
    backend_.run(RmsPropUpdate{count, rate, single(settings_.rho), single(1 - settings_.rho),
                               momentum, single(settings_.epsilon), gradients, slot(kVelocities),
                               slot(kMomenta), slot(kAverageGradients), weights});
  } else if (float* momenta = slot(kMomenta)) {
    backend_.run(
        MomentumUpdate{count, rate, momentum, settings_.nesterov, gradients, momenta, weights});
  } else {
    backend_.run(Combine{count, 1, weights, -rate, gradients, weights});
  }
}

void Optimizer::clip(float* gradients) {
  using enum OptimizerSettings::Clipping;
  if (settings_.clipping == kValue) {
    backend_.run(ClipValues{graph_.trainable_floats, single(settings_.clip_to), gradients});
  } else if (settings_.clipping == kGlobalNorm) {
    clip_norm(graph_.trainable_floats, gradients);
  } else if (settings_.clipping == kEachNorm) {
    for (const Weight& weight : graph_.weights) {
      if (weight.trainable) clip_norm(element_count(weight.shape), gradients + weight.offset);
    }
  }
}

void Optimizer::clip_norm(std::size_t count, float* gradients) {
  backend_.sum(SumSquares{count, gradients}, squared_norm_.get());
  backend_.run(ClipNorm{count, single(settings_.clip_to), squared_norm_.get(), gradients});
}

void Optimizer::update_as_adam(float learning_rate, const float* gradients, float* weights) {
  // In float32, as Keras has it: 1 - beta^step loses digits, and in double it would lose others.
  const auto step = static_cast<float>(iterations_);
  const float step_size = learning_rate * std::sqrt(1 - std::pow(single(settings_.beta_2), step)) /
                          (1 - std::pow(single(settings_.beta_1), step));
  backend_.run(AdamUpdate{graph_.trainable_floats, step_size, single(1 - settings_.beta_1),
                          single(1 - settings_.beta_2), single(settings_.epsilon), gradients,
                          slot(kMomenta), slot(kVelocities), weights, slot(kPeakVelocities)});
}

float* Optimizer::slot(const std::string& name) const {
  const auto found = slots_.find(name);
  return found == slots_.end() ? nullptr : found->second.get();
}

}  // namespace stoker::trainer
