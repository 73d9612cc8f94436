// Losses and metrics as operations, with the formulas of Keras's JAX and PyTorch back ends.
#pragma once

#include "trainer/model/score_formula.hpp"
#include "trainer/ops/map.hpp"

namespace stoker::trainer {

// The terms whose mean is the score. They have the prediction's axes, with an extent of 1 on those
// that a term takes in whole. Class numbers are floats, with a last axis of 1.
Tensor score_terms(const ScoreFormula& formula, Tensor predicted, Tensor target);

// For each of counting_thresholds(), the positives that are predicted above it; then the negatives.
Tensor count_above(const ScoreFormula& formula, Tensor predicted, Tensor target);

// Each row's class, as a float.
Tensor class_of(ScoreKind loss, Tensor target);

}  // namespace stoker::trainer
