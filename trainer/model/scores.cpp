#include "trainer/model/scores.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "common/text.hpp"
#include "trainer/model/counted_scores.hpp"
#include "trainer/ops/ranks.hpp"
#include "trainer/ops/reduce.hpp"
#include "trainer/ops/softmax.hpp"

namespace stoker::trainer {
namespace {

// Keras clips probabilities to this margin, and no gradient passes a clipped one.
constexpr float kMargin = 1e-7F;

Tensor within_margin(Tensor probability) {
  return ops::clip(probability, kMargin, 1 - kMargin);
}

Axes last_axis(Tensor x) {
  return {x.rank() - 1};
}

Tensor smoothed(const ScoreFormula& formula, Tensor target, double classes) {
  return target * (1 - formula.label_smoothing) + formula.label_smoothing / classes;
}

Tensor one_hot_like(Tensor predicted, Tensor classes) {
  return ops::equal(ops::count_along(predicted, predicted.rank() - 1), classes);
}

Tensor class_targets(const ScoreFormula& formula, Tensor predicted, Tensor target) {
  return smoothed(formula,
                  takes_class_numbers(formula.kind) ? one_hot_like(predicted, target) : target,
                  static_cast<double>(predicted.shape().back()));
}

Tensor shares_of(Tensor probabilities) {
  return within_margin(probabilities / ops::sum(probabilities, last_axis(probabilities)));
}

Tensor binary_crossentropy(Tensor predicted, Tensor target, bool from_logits) {
  if (from_logits)
    return target * ops::softplus(-predicted) + (1 - target) * ops::softplus(predicted);
  const Tensor p = within_margin(predicted);
  return -(target * ops::log(p) + (1 - target) * ops::log(1 - p));
}

Tensor categorical_crossentropy(const ScoreFormula& formula, Tensor predicted, Tensor target) {
  const Axes classes = last_axis(predicted);
  const Tensor logarithms =
      formula.from_logits ? ops::log_softmax(predicted, classes) : ops::log(shares_of(predicted));
  return -ops::sum(class_targets(formula, predicted, target) * logarithms, classes);
}

// It takes its cross-entropy from logits where it has them, so that a saturated output learns.
Tensor binary_focal(const ScoreFormula& formula, Tensor predicted, Tensor target) {
  target = smoothed(formula, target, 2);
  const Tensor p = formula.from_logits ? ops::sigmoid(predicted) : predicted;
  const Tensor miss = 1 - (target * p + (1 - target) * (1 - p));
  // Below a gamma of 1, the slope at a sure hit has no bound.
  const Tensor terms = ops::power(ops::clip(miss, 1e-30, INFINITY), formula.gamma) *
                       binary_crossentropy(predicted, target, formula.from_logits);
  if (formula.alphas.empty()) return terms;
  return (target * formula.alphas[0] + (1 - target) * (1 - formula.alphas[0])) * terms;
}

Tensor categorical_focal(const ScoreFormula& formula, Tensor predicted, Tensor target) {
  const Axes classes = last_axis(predicted);
  const std::size_t given = formula.alphas.size();
  if (given != 1 && given != predicted.shape().back()) {
    ops::refuse(*predicted.graph,
                fmt::format(R"(has {} in "alpha" for {}. Give one, or one for each.)",
                            counted(given, "value"), counted(predicted.shape().back(), "output")));
  }
  const Tensor p = shares_of(formula.from_logits ? ops::softmax(predicted, classes) : predicted);
  const Tensor alphas = ops::table(*predicted.graph, {given}, formula.alphas);
  return -ops::sum(alphas * ops::power(1 - p, formula.gamma) *
                       class_targets(formula, predicted, target) * ops::log(p),
                   classes);
}

Tensor overlap_loss(const ScoreFormula& formula, Tensor predicted, Tensor target) {
  Axes axes = formula.axes ? Axes() : ops::all_axes(predicted);
  const auto rank = static_cast<int>(predicted.rank());
  for (const int axis : formula.axes.value_or(std::vector<int>())) {
    if (axis < -rank || axis >= rank) {
      ops::refuse(
          *predicted.graph,
          fmt::format(R"(has the axis {}, but its output has {}. Change "axis".)", axis, rank));
    }
    axes.push_back((axis + rank) % rank);
  }
  const auto sum = [&](Tensor x) { return ops::batch_sum(x, axes); };
  const Tensor both = sum(predicted * target);
  if (formula.kind == ScoreKind::kDice) {
    const Tensor due = sum(target);
    return 1 - 2 * both / (due + sum(predicted) + kMargin);
  }
  const Tensor surplus = sum((1 - target) * predicted);
  const Tensor missed = sum(target * (1 - predicted));
  return 1 -
         both / (both + surplus * formula.alphas.at(0) + missed * formula.alphas.at(1) + kMargin);
}

Tensor is_among_top(const ScoreFormula& formula, Tensor predicted, Tensor classes) {
  const Axes axis = last_axis(predicted);
  const Tensor own =
      ops::max(ops::where(one_hot_like(predicted, classes), predicted, -HUGE_VAL), axis);
  return ops::less(ops::sum(ops::less(own, predicted), axis), formula.top);
}

}  // namespace

Tensor score_terms(const ScoreFormula& formula, Tensor predicted, Tensor target) {
  using namespace ops;
  using enum ScoreKind;
  const auto error = [&] { return predicted - target; };
  const auto classes = [&] {
    return takes_class_numbers(formula.kind) ? target : argmax(target, target.rank() - 1);
  };
  switch (formula.kind) {
    case kAbsoluteError: return abs(error());
    case kPercentageError: return abs(error()) * (100 / maximum(abs(target), kMargin));
    case kSquaredLogError:
      return square(log1p(clip(predicted, kMargin, INFINITY)) - log1p(maximum(target, kMargin)));
    case kHuber: {
      const Tensor size = abs(error());
      return where(less_equal(size, formula.delta), 0.5 * square(size),
                   formula.delta * (size - 0.5 * formula.delta));
    }
    case kLogCosh: {
      const Tensor size = abs(error());
      return size + log1p(0.5 * expm1(-2 * size));
    }
    case kPoisson: return predicted - target * log(predicted + kMargin);
    case kDivergence: {
      const Tensor due = clip(target, kMargin, 1);
      return sum(due * log(due / clip(predicted, kMargin, 1)), last_axis(predicted));
    }
    case kBinaryCrossentropy:
      return binary_crossentropy(predicted, smoothed(formula, target, 2), formula.from_logits);
    case kCategoricalCrossentropy:
    case kSparseCrossentropy: return categorical_crossentropy(formula, predicted, target);
    case kBinaryFocal: return binary_focal(formula, predicted, target);
    case kCategoricalFocal: return categorical_focal(formula, predicted, target);
    case kDice:
    case kTversky: return overlap_loss(formula, predicted, target);
    case kBinaryAccuracy: return equal(less(formula.threshold, predicted), target);
    case kCategoricalAccuracy:
    case kSparseAccuracy: return equal(argmax(predicted, predicted.rank() - 1), classes());
    case kTopAccuracy:
    case kSparseTopAccuracy: return is_among_top(formula, predicted, classes());
    default: return square(error());
  }
}

Tensor count_above(const ScoreFormula& formula, Tensor predicted, Tensor target) {
  const std::vector<float> thresholds = counting_thresholds(formula);
  const Shape column{predicted.size(), 1};
  const Tensor above = ops::less(ops::table(*predicted.graph, {thresholds.size()}, thresholds),
                                 ops::reshape(predicted, column));
  const Tensor positive = ops::broadcast(ops::reshape(target, column), above.shape());
  return ops::concatenate(std::array{ops::sum(ops::where(positive, above, 0), {0}),
                                     ops::sum(ops::where(positive, 0, above), {0})},
                          0);
}

Tensor class_of(ScoreKind loss, Tensor target) {
  if (takes_class_numbers(loss) || target.shape().back() == 1) return ops::round(target);
  return ops::argmax(target, target.rank() - 1);
}

}  // namespace stoker::trainer
