// The metrics that are no mean over samples. Precision, recall and AUC come from counts of the
// predictions above each of some thresholds, and those do add up over batches.
#pragma once

#include <span>
#include <vector>

#include "trainer/model/score_formula.hpp"

namespace stoker::trainer {

// In rising order. The first lies below every prediction.
std::vector<float> counting_thresholds(const ScoreFormula& formula);

// `counts`, in any unit, are the positives above each threshold and then the negatives.
double score_from_counts(ScoreKind kind, std::span<const double> counts);

}  // namespace stoker::trainer
