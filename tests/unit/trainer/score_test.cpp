// Losses and metrics, against formulas written again in double precision.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/unit/trainer/backend_fixture.hpp"
#include "tests/unit/trainer/small_networks.hpp"
#include "trainer/model/scores.hpp"
#include "trainer/ops/gradients.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {
namespace {

double logistic(double x) {
  return 1 / (1 + std::exp(-x));
}

Doubles softmax_of(Doubles row) {
  for (double& value : row) value = std::exp(value);
  const double total = std::accumulate(row.begin(), row.end(), 0.0);
  for (double& value : row) value /= total;
  return row;
}

double reference_loss(const ScoreFormula& formula, Doubles row, const double* targets) {
  const auto width = static_cast<double>(row.size());
  const bool by_class =
      formula.kind == ScoreKind::kCategoricalCrossentropy || takes_class_numbers(formula.kind);
  if (by_class && formula.from_logits) row = softmax_of(row);
  const double total = std::accumulate(row.begin(), row.end(), 0.0);
  if (takes_class_numbers(formula.kind))
    return -std::log(row[static_cast<std::size_t>(*targets)] / total);
  double loss = 0;
  for (std::size_t j = 0; j < row.size(); ++j) {
    const double t =
        std::lerp(targets[j], by_class ? 1 / width : 0.5, double{formula.label_smoothing});
    const double p = formula.from_logits && !by_class ? logistic(row[j]) : row[j];
    switch (formula.kind) {
      case ScoreKind::kSquaredError: loss += (p - t) * (p - t) / width; break;
      case ScoreKind::kAbsoluteError: loss += std::abs(p - t) / width; break;
      case ScoreKind::kPercentageError: loss += 100 * std::abs(p / t - 1) / width; break;
      case ScoreKind::kSquaredLogError:
        loss += std::pow(std::log((1 + p) / (1 + t)), 2) / width;
        break;
      case ScoreKind::kHuber: {
        const double near = std::min<double>(std::abs(p - t), formula.delta);
        loss += near * (std::abs(p - t) - near / 2) / width;
        break;
      }
      case ScoreKind::kLogCosh: loss += std::log(std::cosh(p - t)) / width; break;
      case ScoreKind::kCategoricalCrossentropy: loss -= t * std::log(p / total); break;
      default: loss -= (t * std::log(p) + (1 - t) * std::log(1 - p)) / width;
    }
  }
  return loss;
}

TEST_P(Conformance, ScoresLossesAndTheirGradients) {
  using enum ScoreKind;
  constexpr std::size_t kRows = 31;
  constexpr std::size_t kWidth = 5;
  for (const ScoreFormula& formula :
       std::vector<ScoreFormula>{{kSquaredError},
                                 {kAbsoluteError},
                                 {kPercentageError},
                                 {kSquaredLogError},
                                 {.kind = kHuber, .delta = 0.25F},
                                 {kLogCosh},
                                 {.kind = kBinaryCrossentropy, .label_smoothing = 0.25F},
                                 {.kind = kCategoricalCrossentropy, .label_smoothing = 0.25F},
                                 {kBinaryCrossentropy},
                                 {kBinaryCrossentropy, true},
                                 {kCategoricalCrossentropy},
                                 {kCategoricalCrossentropy, true},
                                 {kSparseCrossentropy},
                                 {kSparseCrossentropy, true}}) {
    SCOPED_TRACE(testing::Message() << static_cast<int>(formula.kind) << formula.from_logits);
    const std::size_t width = takes_class_numbers(formula.kind) ? 1 : kWidth;
    Computation computation;
    const Doubles predictions = formula.from_logits
                                    ? computation.random_values(kRows * kWidth, -6, 6)
                                    : computation.random_values(kRows * kWidth, 0.05, 0.95);
    Doubles targets = computation.random_values(kRows * width, 0, 1);
    for (double& target : targets) target = width == 1 ? std::floor(target * kWidth) : target;
    Doubles losses;
    for (std::size_t row = 0; row < kRows; ++row) {
      const double* first = &predictions[row * kWidth];
      losses.push_back(reference_loss(formula, {first, first + kWidth}, &targets[row * width]));
    }
    const Tensor predicted = computation.input({kRows, kWidth}, predictions);
    const Tensor terms =
        score_terms(formula, predicted, computation.input({kRows, width}, targets));
    expect_near(result_of(computation, ops::mean(terms, {1})), losses);
    expect_gradients(computation, terms, {predicted});
  }
}

TEST_P(Conformance, ClipsAProbabilityOfZeroAsKerasDoes) {
  for (const ScoreKind kind :
       {ScoreKind::kBinaryCrossentropy, ScoreKind::kCategoricalCrossentropy}) {
    Computation computation;
    const Tensor predicted = computation.input({1, 2}, {0, 1});
    const Tensor loss =
        ops::mean(score_terms({kind}, predicted, computation.input({1, 2}, {1, 0})), {0, 1});
    expect_near(result_of(computation, loss), {-std::log(1e-7)}, {1e-2});  // 1 - 1e-7 is no float32
    EXPECT_EQ(result_of(computation, ops::gradients(loss, {&predicted, 1}).front()), Doubles(2));
  }
}

TEST_P(Conformance, CountsCorrectPredictions) {
  using enum ScoreKind;
  Computation computation;
  const Tensor predicted = computation.input({3, 3}, {0.1, 0.7, 0.2, 0.4, 0.4, 0.2, 0.6, 0.1, 0.3});
  const auto count = [&](const ScoreFormula& formula, const Doubles& targets) {
    const Tensor target = computation.input({3, targets.size() / 3}, targets);
    return result_of(computation, comes_from_counts(formula.kind)
                                      ? count_above(formula, predicted, target)
                                      : ops::total(score_terms(formula, predicted, target)));
  };
  const Doubles one_hot{0, 1, 0, 1, 0, 0, 0, 0, 1};
  const Doubles others{0, 0, 1, 0, 0, 1, 1, 0, 0};
  EXPECT_EQ(count({kCategoricalAccuracy}, one_hot), Doubles{2});
  EXPECT_EQ(count({kSparseAccuracy}, {1, 1, 99}), Doubles{1});
  EXPECT_EQ(count({kBinaryAccuracy}, one_hot), Doubles{6});
  EXPECT_EQ(count({kBinaryAccuracy, false, 0.25F}, one_hot), Doubles{7});
  EXPECT_EQ(count({.kind = kTopAccuracy, .top = 2}, others), Doubles{2});
  EXPECT_EQ(count({.kind = kSparseTopAccuracy, .top = 1}, {-1, 1, 1e9}), Doubles{1});
  EXPECT_EQ(count({.kind = kPrecision, .threshold = 0.2F}, others), (Doubles{3, 1, 6, 4}));
}

TEST_P(Conformance, WeighsEachRowByItsClassInTrainingOnly) {
  const auto loss_of = [&](std::size_t width, const Doubles& x, const Doubles& y, Purpose purpose) {
    const Network network = network_of(
        {width}, [](Trace& trace, Tensor input) { return input + trace.weight({"zero", {1}}); });
    Objective objective = objective_of(ScoreKind::kSquaredError);
    objective.class_weights = {{0, 2}, {1, 10}};
    Learner learner(*backend_, network, objective);
    return take_step(learner, float_form(network, purpose, 4 / width), {upload(x), upload(y)})
        .values.at(0);
  };
  EXPECT_EQ(loss_of(1, {1, 2, 3, 0}, {0, 1, 2, -1}, Purpose::kLearn), 14.0F / 4);
  EXPECT_EQ(loss_of(1, {1, 2, 3, 0}, {0, 1, 2, -1}, Purpose::kScore), 1);
  EXPECT_EQ(loss_of(2, {0, 0, 2, 2}, {0, 1, 1, 0}, Purpose::kLearn), 10.0F / 2);
}

}  // namespace
}  // namespace stoker::trainer
