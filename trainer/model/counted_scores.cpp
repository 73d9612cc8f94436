#include "trainer/model/counted_scores.hpp"

#include <cmath>

namespace stoker::trainer {
namespace {

double share_or_zero(double part, double whole) {
  return whole == 0 ? 0 : part / whole;
}

}  // namespace

std::vector<float> counting_thresholds(const ScoreFormula& formula) {
  if (formula.kind != ScoreKind::kAreaUnderCurve) return {-INFINITY, formula.threshold};
  std::vector<float> thresholds{-INFINITY};
  for (std::uint32_t i = 1; i + 1 < formula.thresholds; ++i) {
    const double p = static_cast<double>(i) / (formula.thresholds - 1);
    thresholds.push_back(static_cast<float>(formula.from_logits ? std::log(p / (1 - p)) : p));
  }
  thresholds.push_back(INFINITY);
  return thresholds;
}

double score_from_counts(ScoreKind kind, std::span<const double> counts) {
  const auto positives = counts.first(counts.size() / 2);
  const auto negatives = counts.last(counts.size() / 2);
  if (kind == ScoreKind::kPrecision)
    return share_or_zero(positives[1], positives[1] + negatives[1]);
  if (kind == ScoreKind::kRecall) return share_or_zero(positives[1], positives[0]);
  double area = 0;
  for (std::size_t i = 1; i < positives.size(); ++i) {
    area += (negatives[i - 1] - negatives[i]) * (positives[i - 1] + positives[i]) / 2;
  }
  return share_or_zero(area, positives[0] * negatives[0]);
}

}  // namespace stoker::trainer
