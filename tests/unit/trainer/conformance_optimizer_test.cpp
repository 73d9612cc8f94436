// Each optimizer, clipping and regulariser, against Keras's formulas in double precision.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "tests/unit/trainer/backend_fixture.hpp"
#include "trainer/keras/optimizers.hpp"
#include "trainer/model/optimizer.hpp"

namespace stoker::trainer {
namespace {

struct PlainWeight {
  void step(const OptimizerSettings& how, double gradient, int number) {
    const double rate = how.learning_rate;
    value -= value * how.weight_decay * rate;
    if (how.is_adam()) {
      momentum = std::lerp(gradient, momentum, how.beta_1);
      velocity = std::lerp(gradient * gradient, velocity, how.beta_2);
      peak = std::max(peak, velocity);
      value -= rate * std::sqrt(1 - std::pow(how.beta_2, number)) /
               (1 - std::pow(how.beta_1, number)) * momentum /
               (std::sqrt(how.amsgrad ? peak : velocity) + how.epsilon);
    } else if (how.kind == OptimizerSettings::Kind::kRmsProp) {
      velocity = std::lerp(gradient * gradient, velocity, how.rho);
      if (how.centered) average = std::lerp(gradient, average, how.rho);
      momentum = how.momentum * momentum +
                 rate * gradient / std::sqrt(velocity - average * average + how.epsilon);
      value -= momentum;
    } else {
      momentum = how.momentum * momentum - rate * gradient;
      value += how.nesterov ? how.momentum * momentum - rate * gradient : momentum;
    }
  }

  double value = 0;
  double momentum = 0;
  double velocity = 0;
  double peak = 0;
  double average = 0;
};

double norm_of(std::span<const float> values) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  return std::sqrt(squares);
}

void step_plainly(const Graph& graph, const OptimizerSettings& how, const Floats& gradients,
                  int number, std::vector<PlainWeight>& plain) {
  using enum OptimizerSettings::Clipping;
  for (const Weight& weight : graph.weights) {
    if (!weight.trainable) continue;
    double norm = 0;
    if (how.clipping == kEachNorm) norm = norm_of(weight.part_of(gradients));
    if (how.clipping == kGlobalNorm) norm = norm_of(gradients);
    for (std::size_t i = weight.offset; i < weight.offset + element_count(weight.shape); ++i) {
      double gradient = gradients[i] * (norm > how.clip_to ? how.clip_to / norm : 1);
      if (how.clipping == kValue) gradient = std::clamp(gradient, -how.clip_to, how.clip_to);
      plain[i].step(how, gradient, number);
    }
  }
}

TEST_P(Conformance, TakesEachOptimizersStepsAndLeavesFrozenWeightsAlone) {
  const Initializer uniform{Initializer::Distribution::kUniform, 0, 1};
  Graph graph;
  graph.add_weight("small", {3}, uniform, true);
  graph.add_weight("frozen", {5}, uniform, false);
  graph.add_weight("large", {33'001}, uniform, true);
  const Json optimizers = Json::parse(R"([
      {"name": "sgd", "clipnorm": 2},
      {"name": "sgd", "momentum": 0.9, "global_clipnorm": 50},
      {"name": "sgd", "momentum": 0.9, "nesterov": true, "clipvalue": 0.5},
      {"name": "rmsprop", "epsilon": 0.01, "weight_decay": 0.1},
      {"name": "rmsprop", "momentum": 0.5, "centered": true, "rho": 0.7},
      {"name": "adam", "epsilon": 0.01, "beta_2": 0.9},
      {"name": "adamw", "amsgrad": true, "beta_2": 0.5}])");
  for (const Json& json : optimizers) {
    SCOPED_TRACE(json.dump());
    OptimizerSettings how = parse_optimizer(JsonValue(json, "optimizer"));
    how.learning_rate = 0.3;
    Floats weights = graph.initial_weights(0);
    std::vector<PlainWeight> plain(weights.size());
    for (std::size_t i = 0; i < plain.size(); ++i) plain[i].value = weights[i];
    float* on_device = upload(weights);
    LearnedState state;
    for (int number = 1; number <= 3; ++number) {
      const Floats gradients = graph.initial_weights(number);
      const Floats trainable(gradients.begin(), gradients.end() - 64);
      Optimizer optimizer(*backend_, graph, how);  // so each step needs all of the saved state
      optimizer.load(state);
      optimizer.update(upload(trainable), on_device);
      optimizer.save(state);
      step_plainly(graph, how, trainable, number, plain);
    }
    for (std::size_t i = 0; i < plain.size(); ++i) weights[i] = static_cast<float>(plain[i].value);
    expect_near(on_device, weights);
  }
}

TEST_P(Conformance, ClipsWithoutHidingANaN) {
  float* by_value = upload({NAN, 1});
  float* by_norm = upload({0, 1});
  backend_->run(ClipValues{2, 0.5F, by_value});
  backend_->run(ClipNorm{2, 0.5F, upload({NAN}), by_norm});
  EXPECT_TRUE(std::isnan(download(by_value, 1)[0]));
  EXPECT_TRUE(std::isnan(download(by_norm, 2)[1]));
}

TEST_P(Conformance, PenalizesWeightsAndAddsToTheirGradients) {
  const float* weights = upload({-2, 0, 3});
  float* gradients = upload({10, 20, 30});
  float* totals = room_for(2);
  backend_->sum(Penalize{3, {0.5F, 2}, weights, gradients}, totals);
  backend_->sum(Penalize{3, {0, 1}, weights, nullptr}, totals + 1);
  expect_near(totals, {28.5F, 13}, 0);
  expect_near(gradients, {1.5F, 20, 42.5F}, 0);
}

}  // namespace
}  // namespace stoker::trainer
