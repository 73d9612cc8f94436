#include "trainer/model/tallies.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/text.hpp"
#include "trainer/model/scores.hpp"
#include "trainer/ops/gather.hpp"
#include "trainer/ops/ranks.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {
namespace {

// A cross-entropy reads the logits behind its softmax or sigmoid, as Keras's does on TensorFlow. A
// probability that has rounded to 0 or 1 would pass no gradient.
std::optional<Tensor> logits_for(ScoreKind kind, Tensor output) {
  const auto function_of = [](Tensor x) {
    return x.node().as<Map>() ? x.node().as<Map>()->function : Function::kLoad;
  };
  Tensor x = output;
  while (x.node().as<Reshaping>() || function_of(x) == Function::kCopy) x = x.input(0);
  const Softmax* softmax = x.node().as<Softmax>();
  const bool fits =
      kind == ScoreKind::kCategoricalCrossentropy || kind == ScoreKind::kSparseCrossentropy
          ? softmax != nullptr && softmax->axes == Axes{x.rank() - 1} &&
                x.shape().back() == output.shape().back()
          : (kind == ScoreKind::kBinaryCrossentropy || kind == ScoreKind::kBinaryFocal) &&
                function_of(x) == Function::kSigmoid;
  if (!fits) return std::nullopt;
  return ops::reshape(ops::as_float32(x.input(softmax != nullptr ? 1 : 0)), output.shape());
}

Tensor terms_of(const Measure& measure, const Scored& scored) {
  const Tensor output = scored.output.tensor;
  ScoreFormula formula = formula_for_width(measure, output.shape().back());
  const auto logits = logits_for(formula.kind, output);
  formula.from_logits |= logits.has_value();
  return score_terms(formula, logits.value_or(output), scored.target);
}

Tensor mean_of_all(Tensor x) {
  return ops::total(x) / static_cast<double>(x.size());
}

// Weights lie along the first axes of what they weigh.
std::optional<Tensor> lined_up(Tensor weights, Tensor terms) {
  Shape shape = weights.shape();
  while (shape.size() > terms.rank() && shape.back() == 1) shape.pop_back();
  if (shape.size() > terms.rank()) return std::nullopt;
  shape.resize(terms.rank(), 1);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && shape[axis] != terms.shape()[axis]) return std::nullopt;
  }
  return ops::reshape(weights, shape);
}

Tensor mask_for(Tensor terms, const Scored& scored) {
  if (const auto mask = lined_up(*scored.output.mask, terms)) return ops::as_float32(*mask);
  ops::refuse(*terms.graph,
              "adds up along an axis that has a mask, and would count what that hides. "
              "Use a loss with a term for each step.");
}

Tensor sample_weights_for(Tensor terms, const Scored& scored) {
  if (const auto weights = lined_up(*scored.weights, terms)) return *weights;
  const bool takes_whole_batch = terms.shape().front() != scored.target.shape().front();
  ops::refuse(
      *terms.graph,
      takes_whole_batch
          ? R"(adds up over the whole batch, so "sample_weight" would single nothing out. Give it an "axis" without 0.)"
          : fmt::format(
                R"(has terms of {} for each sample, but "sample_weight" has {}. Give one weight for each sample, or for each term along the first axes.)",
                format_shape(sample_shape(terms)), format_shape(sample_shape(*scored.weights))));
}

Tensor class_weights_for(const Objective& objective, const Scored& scored) {
  const Tensor output = scored.output.tensor;
  const ScoreKind loss = objective.outputs.front().loss.formula.kind;
  const std::size_t width = output.shape().back();
  if (const std::size_t rows = element_count(sample_shape(output)) / width; rows > 1) {
    throw SpecError(fmt::format(
        R"("class_weight" needs one class for each sample, as in Keras, but the output "{}" has {}. Remove it.)",
        scored.name, rows));
  }
  const std::size_t named = objective.class_weights.rbegin()->first + 1;
  const bool is_binary =
      width == 1 && (loss == ScoreKind::kBinaryCrossentropy || loss == ScoreKind::kBinaryFocal);
  if (const std::size_t classes = is_binary ? 2 : width; classes > 1 && named > classes) {
    throw SpecError(fmt::format(
        R"("class_weight" names the class {}, but the model's classes are 0 to {}. Use those.)",
        named - 1, classes - 1));
  }
  std::vector<float> weights(named, 1);
  for (const auto& [number, weight] : objective.class_weights)
    weights[number] = static_cast<float>(weight);
  const Tensor ids = ops::cast(class_of(loss, scored.target), Element::kInt32);
  return ops::where(ops::is_index(ids, named),
                    ops::gather(ops::table(*ids.graph, {named}, weights), ids), 1);
}

// As in Keras, weights leave the count of terms as it is, and a mask lowers it.
Tensor loss_of(const Measure& loss, const Scored& scored) {
  Tensor terms = terms_of(loss, scored);
  if (scored.weights) terms = terms * sample_weights_for(terms, scored);
  std::optional<Tensor> mask;
  if (scored.output.mask) mask = mask_for(terms, scored);
  if (const auto ignored = loss.formula.ignored_class) {
    mask = ops::not_equal(scored.target, *ignored) * (mask ? Term(*mask) : 1);
  }
  if (!mask) return mean_of_all(terms);
  return ops::divide_no_nan(mean_of_all(terms * *mask), ops::mean_over_ranks(mean_of_all(*mask)));
}

}  // namespace

std::vector<Tensor> tally(const Objective& objective, const std::vector<Scored>& outputs,
                          Tensor penalty, bool is_training) {
  Graph& graph = *penalty.graph;
  std::vector<Tensor> tallies{penalty};
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    Scored scored = outputs[i];
    graph.enter({fmt::format(R"(the loss of the output "{}")", scored.name)});
    if (is_training && !objective.class_weights.empty())
      scored.weights = class_weights_for(objective, scored);
    const Tensor loss = loss_of(objective.outputs[i].loss, scored);
    tallies.front() = tallies.front() + objective.outputs[i].weight * loss;
    if (outputs.size() > 1) tallies.push_back(loss);
  }
  std::vector<Tensor> counts;
  std::vector<Tensor> shares;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Scored& scored = outputs[i];
    for (const Measure& metric : objective.outputs[i].metrics) {
      graph.enter({fmt::format(R"(the metric "{}")", metric.name)});
      shares.push_back(ops::fill(graph, {}, 1));
      if (comes_from_counts(metric.formula.kind)) {
        tallies.push_back(ops::fill(graph, {}, 0));
        counts.push_back(count_above(metric.formula, scored.output.tensor, scored.target) /
                         static_cast<double>(scored.target.shape().front()));
        continue;
      }
      Tensor terms = terms_of(metric, scored);
      if (scored.output.mask && metric.formula.kind != ScoreKind::kRootSquaredError) {
        const Tensor mask = mask_for(terms, scored);
        terms = terms * mask;
        shares.back() = mean_of_all(mask);
      }
      tallies.push_back(mean_of_all(terms));
    }
  }
  tallies.insert(tallies.end(), counts.begin(), counts.end());
  if (std::ranges::any_of(outputs, [](const Scored& one) { return one.output.mask.has_value(); })) {
    tallies.insert(tallies.end(), shares.begin(), shares.end());
  }
  return tallies;
}

}  // namespace stoker::trainer
