#include "trainer/model/objective.hpp"

#include <cmath>

#include "trainer/model/counted_scores.hpp"

namespace stoker::trainer {

std::vector<ScoreName> score_names(const Objective& objective,
                                   const std::vector<std::string>& output_names) {
  const bool several = objective.outputs.size() > 1;
  std::vector<ScoreName> names;
  std::map<std::string, int> uses;
  const auto add = [&](const std::string& name, bool rising) {
    const int earlier = uses[name]++;
    names.push_back({earlier == 0 ? name : name + "_" + std::to_string(earlier), rising});
  };
  add("loss", false);
  for (std::size_t i = 0; several && i < output_names.size(); ++i) {
    add(output_names[i] + "_loss", false);
  }
  for (std::size_t i = 0; i < output_names.size(); ++i) {
    for (const Measure& metric : objective.outputs[i].metrics) {
      add(several ? output_names[i] + "_" + metric.name : metric.name,
          higher_is_better(metric.formula.kind));
    }
  }
  return names;
}

std::vector<double> scores_from_tallies(const Objective& objective, std::span<const double> means) {
  const std::size_t losses = objective.outputs.size() > 1 ? 1 + objective.outputs.size() : 1;
  std::vector<ScoreFormula> metrics;
  for (const OutputObjective& output : objective.outputs) {
    for (const Measure& metric : output.metrics) metrics.push_back(metric.formula);
  }
  std::span<const double> counts = means.subspan(losses + metrics.size());
  std::vector<double> scores(means.begin(), counts.begin());
  for (std::size_t i = 0; i < metrics.size(); ++i) {
    double& score = scores[losses + i];
    if (metrics[i].kind == ScoreKind::kRootSquaredError) score = std::sqrt(score);
    if (!comes_from_counts(metrics[i].kind)) continue;
    const std::size_t own = 2 * counting_thresholds(metrics[i]).size();
    score = score_from_counts(metrics[i].kind, counts.first(own));
    counts = counts.subspan(own);
  }
  for (std::size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] > 0) scores[losses + i] /= counts[i];
  }
  return scores;
}

ScoreFormula formula_for_width(const Measure& measure, std::size_t output_width) {
  if (measure.adapts_to_output && output_width == 1) return {ScoreKind::kBinaryAccuracy};
  return measure.formula;
}

}  // namespace stoker::trainer
