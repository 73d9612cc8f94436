// Each optimizer, clipping, constraint and regulariser, against Keras's formulas.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "tests/unit/trainer/backend_fixture.hpp"
#include "tests/unit/trainer/small_networks.hpp"
#include "trainer/keras/optimizers.hpp"
#include "trainer/ops/gradients.hpp"
#include "trainer/ops/reduce.hpp"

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

double norm_of(std::span<const double> values) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  return std::sqrt(squares);
}

void step_plainly(const Parameters& parameters, const OptimizerSettings& how,
                  const Doubles& gradients, int number, std::vector<PlainWeight>& plain) {
  using enum OptimizerSettings::Clipping;
  for (const Weight& weight : parameters.weights) {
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

// Under an absolute error and a target far below, its input is its weights' gradient, laid out as
// those are.
Network network_with(const std::vector<Weight>& weights) {
  Parameters all;
  for (const Weight& weight : weights) all.add(weight);
  return network_of({all.weight_floats}, [=](Trace& trace, Tensor x) {
    Tensor y = ops::fill(trace.graph(), {}, 0);
    for (const Weight& weight : all.weights) {
      const std::uint64_t size = element_count(weight.shape);
      y = y + ops::sum(ops::slice(x, 1, static_cast<std::int64_t>(weight.offset), size) *
                           ops::reshape(trace.weight(weight), {size}),
                       {1});
    }
    return y;
  });
}

TEST_P(Conformance, TakesEachOptimizersStepsAndLeavesFrozenWeightsAlone) {
  const Initializer uniform{Initializer::Distribution::kUniform, 0, 1};
  const Network network = network_with(
      {{"small", {3}, uniform}, {"frozen", {5}, uniform, false}, {"large", {9001}, uniform}});
  const Parameters& parameters = network.parameters;
  const Json optimizers = Json::parse(R"([
      {"name": "sgd", "clipnorm": 2},
      {"name": "sgd", "momentum": 0.9, "global_clipnorm": 20},
      {"name": "sgd", "momentum": 0.9, "nesterov": true, "clipvalue": 0.5},
      {"name": "rmsprop", "epsilon": 0.01, "weight_decay": 0.1},
      {"name": "rmsprop", "momentum": 0.5, "centered": true, "rho": 0.7},
      {"name": "adam", "epsilon": 0.01, "beta_2": 0.9},
      {"name": "adamw", "amsgrad": true, "beta_2": 0.5}])");
  for (const Json& json : optimizers) {
    SCOPED_TRACE(json.dump());
    OptimizerSettings how = parse_optimizer(JsonValue(json, "optimizer"));
    how.learning_rate = 0.3;
    const Objective objective = objective_of(ScoreKind::kAbsoluteError, how);
    LearnedState state = LearnedState::starting_from(parameters.initial_weights(0));
    std::vector<PlainWeight> plain(state.weights.size());
    for (std::size_t i = 0; i < plain.size(); ++i) plain[i].value = state.weights[i];
    for (int number = 1; number <= 3; ++number) {
      Doubles gradients = as_doubles(parameters.initial_weights(number));
      Learner learner(*backend_, network, objective);  // so each step needs all of the saved state
      learner.load(state);
      take_step(learner, float_form(network, Purpose::kLearn, 1),
                {upload(gradients), upload({-1e6})});
      state = learner.save();
      gradients.resize(parameters.trainable_floats);
      step_plainly(parameters, how, gradients, number, plain);
    }
    Doubles expected(plain.size());
    std::ranges::transform(plain, expected.begin(), &PlainWeight::value);
    expect_near(as_doubles(state.weights), expected);
  }
}

TEST_P(Conformance, ClipsWithoutHidingANaN) {
  using enum OptimizerSettings::Clipping;
  const Network network = network_with({{"pair", {2}}});
  Doubles gradients(network.parameters.weight_floats, 1);
  gradients[0] = NAN;
  for (const auto clipping : {kValue, kEachNorm, kGlobalNorm}) {
    const Objective objective =
        objective_of(ScoreKind::kSquaredError,
                     {.kind = OptimizerSettings::Kind::kSgd, .clipping = clipping, .clip_to = 0.5});
    Learner learner(*backend_, network, objective);
    take_step(learner, float_form(network, Purpose::kLearn, 1), {upload(gradients), upload({1})});
    EXPECT_TRUE(std::isnan(learner.save().weights[0]));
  }
}

TEST_P(Conformance, ConstrainsWeightsAfterEachUpdate) {
  using enum Constraint::Kind;
  const std::vector<std::pair<Constraint, Doubles>> outcomes{
      {{kNonNegative}, {3, 0, 0, 1}},
      {{kUnitNorm, {0}}, {0.6, 0, -0.8, 1}},
      {{kNormWithin, {0}, 2, 4, 0.5}, {2.7, 0, -3.6, 1.5}}};
  const Objective objective = objective_of(
      ScoreKind::kAbsoluteError, {.kind = OptimizerSettings::Kind::kSgd, .learning_rate = 1});
  for (const auto& [constraint, expected] : outcomes) {
    const Network network =
        network_with({{.path = "w", .shape = {2, 2}, .constraint = constraint}});
    Doubles gradients{-3, 0, 4, -1};
    gradients.resize(network.parameters.weight_floats);
    Learner learner(*backend_, network, objective);
    take_step(learner, float_form(network, Purpose::kLearn, 1), {upload(gradients), upload({-9})});
    const LearnedState state = learner.save();
    expect_near(as_doubles(network.parameters.weights[0].part_of(state.weights)), expected);
  }
}

TEST_P(Conformance, PenalizesWeights) {
  Computation computation;
  const Tensor weights = computation.input({3}, {-2, 0, 3});
  const Tensor penalty = penalty_of({0.5F, 2}, weights);
  EXPECT_EQ(result_of(computation, penalty), Doubles{28.5});
  EXPECT_EQ(result_of(computation, ops::gradients(penalty, {&weights, 1}).front()),
            (Doubles{-8.5, 0, 12.5}));
}

}  // namespace
}  // namespace stoker::trainer
