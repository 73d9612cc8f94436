#include "trainer/model/optimizer.hpp"

#include <algorithm>
#include <cmath>

#include "trainer/model/step_arrays.hpp"
#include "trainer/ops/map.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {
namespace {

using Clipping = OptimizerSettings::Clipping;

Tensor clipped_to_norm(Tensor gradient, double most) {
  return gradient * (most / ops::maximum(ops::sqrt(ops::total(ops::square(gradient))), most));
}

class UpdateWriter {
 public:
  UpdateWriter(Graph& graph, std::size_t count, const OptimizerSettings& settings)
      : graph_(graph), count_(count), settings_(settings) {}

  void write() {
    Tensor gradient = array(kGradientArray);
    if (settings_.clipping == Clipping::kValue)
      gradient = ops::clip(gradient, -settings_.clip_to, settings_.clip_to);
    if (settings_.clipping == Clipping::kGlobalNorm)
      gradient = clipped_to_norm(gradient, settings_.clip_to);
    const Tensor rate = word(kLearningRateWord);
    Tensor weights = array(kWeightArray);
    if (settings_.weight_decay != 0)
      weights = ops::multiply_add(weights, -settings_.weight_decay * rate, weights);
    const bool is_sgd = settings_.kind == OptimizerSettings::Kind::kSgd;
    graph_.store(
        weights - (settings_.is_adam() ? adam(gradient)
                                       : (is_sgd ? sgd(gradient * rate) : rmsprop(gradient, rate))),
        {kWeightArray});
  }

 private:
  Tensor array(std::size_t number) { return graph_.leaf({number}, Element::kFloat32, {count_}); }
  Tensor word(MessageWord number) {
    return graph_.leaf(word_of(kMessageArray, number), Element::kFloat32, {});
  }
  Tensor slot(const char* name) { return array(array_of_slot(name)); }

  Tensor keep(const char* name, Tensor value) {
    graph_.store(value, {array_of_slot(name)});
    return value;
  }

  // The learning rate is inside the momentum, unlike PyTorch's.
  Tensor sgd(Tensor descent) {
    if (settings_.momentum == 0) return descent;
    const Tensor kept = keep(kMomenta, slot(kMomenta) * settings_.momentum - descent);
    return settings_.nesterov ? descent - kept * settings_.momentum : -kept;
  }

  // Epsilon is inside the square root, unlike PyTorch's.
  Tensor rmsprop(Tensor gradient, Tensor rate) {
    const auto average = [&](const char* name, Tensor value) {
      return keep(name, ops::multiply_add(slot(name), settings_.rho, (1 - settings_.rho) * value));
    };
    Tensor variance = average(kVelocities, ops::square(gradient));
    // Rounding can take it below 0, under a steady gradient.
    if (settings_.centered)
      variance = ops::relu(variance - ops::square(average(kAverageGradients, gradient)));
    const Tensor descent = rate * gradient / ops::sqrt(variance + settings_.epsilon);
    if (settings_.momentum == 0) return descent;
    return keep(kMomenta, ops::multiply_add(slot(kMomenta), settings_.momentum, descent));
  }

  // The bias correction is in the step size, so epsilon is added before it.
  Tensor adam(Tensor gradient) {
    const auto approach = [&](const char* name, Tensor value, double beta) {
      const Tensor old = slot(name);
      return keep(name, ops::multiply_add(value - old, 1 - beta, old));
    };
    const Tensor momentum = approach(kMomenta, gradient, settings_.beta_1);
    Tensor velocity = approach(kVelocities, ops::square(gradient), settings_.beta_2);
    if (settings_.amsgrad)
      velocity = keep(kPeakVelocities, ops::maximum(slot(kPeakVelocities), velocity));
    return momentum * word(kStepSizeWord) / (ops::sqrt(velocity) + settings_.epsilon);
  }

  Graph& graph_;
  std::uint64_t count_;
  const OptimizerSettings& settings_;
};

Tensor constrained(const Constraint& constraint, Tensor weight) {
  constexpr double kEpsilon = 1e-7;
  if (constraint.kind == Constraint::Kind::kNonNegative) return ops::relu(weight);
  const Tensor norms = ops::sqrt(ops::sum(ops::square(weight), constraint.axes));
  if (constraint.kind == Constraint::Kind::kUnitNorm) return weight / (kEpsilon + norms);
  const Tensor due = constraint.rate * ops::clip(norms, constraint.least, constraint.most) +
                     (1 - constraint.rate) * norms;
  return weight * (due / (kEpsilon + norms));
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

void write_update(std::deque<Graph>& graphs, const Parameters& parameters,
                  const OptimizerSettings& settings) {
  const auto new_graph = [&](const char* name) -> Graph& {
    graphs.emplace_back().enter({name});
    return graphs.back();
  };
  if (settings.clipping == Clipping::kEachNorm) {
    Graph& graph = new_graph("the clipping of gradients");
    for (const Weight& weight : parameters.weights) {
      if (!weight.trainable) continue;
      const Slot slot = word_of(kGradientArray, weight.offset);
      graph.store(
          clipped_to_norm(graph.leaf(slot, Element::kFloat32, weight.shape), settings.clip_to),
          slot);
    }
  }
  UpdateWriter(new_graph("the optimizer's update"), parameters.trainable_floats, settings).write();
  Graph& graph = new_graph("the constraints");
  for (const Weight& weight : parameters.weights) {
    if (!weight.trainable || !weight.constraint) continue;
    const Slot slot = word_of(kWeightArray, weight.offset);
    graph.store(constrained(*weight.constraint, graph.leaf(slot, Element::kFloat32, weight.shape)),
                slot);
  }
}

// In float32, as Keras has it: 1 - beta^step loses digits, and in double it would lose others.
float adam_step_size(const OptimizerSettings& settings, float learning_rate,
                     std::uint64_t iterations) {
  const auto left_of = [&](double beta) {
    return 1 - std::pow(static_cast<float>(beta), static_cast<float>(iterations + 1));
  };
  return learning_rate * std::sqrt(left_of(settings.beta_2)) / left_of(settings.beta_1);
}

std::size_t array_of_slot(std::string_view name) {
  return kFirstSlotArray + (std::ranges::find(kOptimizerSlots, name) - kOptimizerSlots.begin());
}

}  // namespace stoker::trainer
