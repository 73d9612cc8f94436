#include "trainer/model/scoreboard.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "common/error.hpp"
#include "trainer/model/counted_scores.hpp"

namespace stoker::trainer {
namespace {

ValueRange target_range(ScoreKind loss, std::size_t classes) {
  if (takes_class_numbers(loss)) return {0, static_cast<float>(classes - 1), true};
  if (loss == ScoreKind::kBinaryCrossentropy || loss == ScoreKind::kCategoricalCrossentropy) {
    return {0, 1};
  }
  return {};
}

}  // namespace

Scoreboard::Scoreboard(Backend& backend, const Graph& graph, const Objective& objective)
    : backend_(backend), graph_(graph), objective_(objective) {
  for (const Port& input : graph.inputs) checks_.push_back({element_count(input.tensor.shape), {}});
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    const Score& loss = add_score(i, objective.outputs[i].loss);
    const std::size_t row_floats = takes_class_numbers(loss.formula.kind) ? 1 : loss.width;
    checks_.push_back({loss.sample_rows * row_floats, target_range(loss.formula.kind, loss.width)});
  }
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    for (const Measure& metric : objective.outputs[i].metrics) add_score(i, metric);
  }
  // As in Keras, a frozen weight costs nothing.
  for (const Weight& weight : graph.weights) {
    if (weight.trainable && weight.regularizer.is_active()) penalized_.push_back(&weight);
  }
  totals_ = backend.allocate(checks_.size() + scores_.size() + penalized_.size() + counts_);
  if (!objective.class_weights.empty()) upload_class_weights();
}

const Scoreboard::Score& Scoreboard::add_score(std::size_t output, const Measure& measure) {
  const Shape& shape = graph_.outputs[output].tensor.shape;
  const std::size_t width = shape.back();
  Score& score = scores_.emplace_back(
      Score{output, formula_for_width(measure, width), element_count(shape) / width, width,
            logits_for(measure.formula.kind, graph_, output).has_value()});
  score.formula.from_logits |= score.reads_logits;
  if (comes_from_counts(score.formula.kind)) {
    const std::vector<float> thresholds = counting_thresholds(score.formula);
    score.threshold_count = thresholds.size();
    score.thresholds = backend_.allocate(thresholds.size());
    backend_.write(thresholds, score.thresholds.get());
    counts_ += 2 * thresholds.size();
  }
  return score;
}

void Scoreboard::upload_class_weights() {
  const Score& loss = scores_.front();
  if (loss.sample_rows > 1) {
    throw SpecError(fmt::format(
        R"("class_weight" needs one class for each sample, as in Keras, but the output "{}" has )"
        "{}. Remove it.",
        graph_.outputs.front().name, loss.sample_rows));
  }
  weighted_classes_ = objective_.class_weights.rbegin()->first + 1;
  const bool is_binary = loss.width == 1 && loss.formula.kind == ScoreKind::kBinaryCrossentropy;
  if (const std::size_t classes = is_binary ? 2 : loss.width;
      classes > 1 && weighted_classes_ > classes) {
    throw SpecError(fmt::format(
        R"("class_weight" names the class {}, but the model's classes are 0 to {}. Use those.)",
        weighted_classes_ - 1, classes - 1));
  }
  std::vector<float> weights(weighted_classes_, 1);
  for (const auto& [number, weight] : objective_.class_weights) {
    weights[number] = static_cast<float>(weight);
  }
  class_weights_ = backend_.allocate(weights.size());
  backend_.write(weights, class_weights_.get());
}

void Scoreboard::score(std::span<const Prediction> predictions,
                       std::span<const float* const> arrays, std::size_t samples, bool learn) {
  samples_ = samples;
  float* total = totals_.get();
  // A NaN needn't reach the loss: a ReLU or a maximum can swallow it.
  for (std::size_t i = 0; i < checks_.size(); ++i) {
    backend_.sum(CountOutside{samples * checks_[i].sample_floats, checks_[i].range, arrays[i]},
                 total++);
  }
  float* counts = total + scores_.size() + penalized_.size();
  for (std::size_t i = 0; i < scores_.size(); ++i, ++total) {
    const Score& score = scores_[i];
    const Prediction& prediction = predictions[score.output];
    ScoreRows rows{samples * score.sample_rows, score.width, score.formula,
                   score.reads_logits ? prediction.logits : prediction.values,
                   arrays[graph_.inputs.size() + score.output]};
    if (score.thresholds) {
      backend_.sum_columns(CountAbove{rows.count * rows.width, score.threshold_count,
                                      score.thresholds.get(), rows.predictions, rows.targets},
                           counts, counts + score.threshold_count);
      counts += 2 * score.threshold_count;
      continue;
    }
    if (learn && i < graph_.outputs.size()) {
      rows.gradient = predictions[i].gradient;
      rows.gradient_scale =
          static_cast<float>(objective_.outputs[i].weight / static_cast<double>(rows.count));
      rows.class_weights = class_weights_.get();
      rows.weighted_classes = weighted_classes_;
    }
    backend_.sum(rows, total);
  }
}

void Scoreboard::penalize(const float* weights, float* gradients) {
  float* total = totals_.get() + checks_.size() + scores_.size();
  for (const Weight* weight : penalized_) {
    backend_.sum(
        Penalize{element_count(weight->shape), weight->regularizer, weights + weight->offset,
                 gradients != nullptr ? gradients + weight->offset : nullptr},
        total++);
  }
}

StepResult Scoreboard::read() {
  std::vector<float> totals(checks_.size() + scores_.size() + penalized_.size() + counts_);
  backend_.read(totals_.get(), totals);
  const auto penalties =
      std::span(totals).subspan(checks_.size() + scores_.size(), penalized_.size());
  StepResult result{{std::accumulate(penalties.begin(), penalties.end(), 0.0)}, std::nullopt};
  for (std::size_t i = checks_.size(); i-- > 0;) {
    if (totals[i] != 0) result.invalid_array = i;
  }
  const std::size_t outputs = graph_.outputs.size();
  for (std::size_t i = 0; i < scores_.size(); ++i) {
    const double mean =
        totals[checks_.size() + i] / static_cast<double>(samples_ * scores_[i].sample_rows);
    if (i < outputs) result.scores.front() += objective_.outputs[i].weight * mean;
    if (i >= outputs || outputs > 1) result.scores.push_back(mean);
  }
  for (const float count : std::span(totals).last(counts_)) {
    result.scores.push_back(count / static_cast<double>(samples_));
  }
  return result;
}

}  // namespace stoker::trainer
