// Losses and metrics, as settings.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace stoker::trainer {

enum class ScoreKind : std::uint8_t {
  kSquaredError,
  kAbsoluteError,
  kPercentageError,
  kSquaredLogError,
  kHuber,
  kLogCosh,
  kPoisson,
  kDivergence,
  kBinaryCrossentropy,
  kCategoricalCrossentropy,
  kSparseCrossentropy,
  kBinaryFocal,
  kCategoricalFocal,
  kDice,
  kTversky,
  // The rest are only metrics.
  kRootSquaredError,
  // And for the rest, higher is better.
  kBinaryAccuracy,
  kCategoricalAccuracy,
  kSparseAccuracy,
  kTopAccuracy,
  kSparseTopAccuracy,
  // And the rest come from counts: see counted_scores.hpp.
  kPrecision,
  kRecall,
  kAreaUnderCurve,
};

inline bool can_be_loss(ScoreKind kind) {
  return kind < ScoreKind::kRootSquaredError;
}

inline bool higher_is_better(ScoreKind kind) {
  return kind >= ScoreKind::kBinaryAccuracy;
}

inline bool comes_from_counts(ScoreKind kind) {
  return kind >= ScoreKind::kPrecision;
}

// True if a row's target is one class number, not a row like the prediction.
inline bool takes_class_numbers(ScoreKind kind) {
  return kind == ScoreKind::kSparseCrossentropy || kind == ScoreKind::kSparseAccuracy ||
         kind == ScoreKind::kSparseTopAccuracy;
}

struct ScoreFormula {
  ScoreKind kind = ScoreKind::kSquaredError;
  bool from_logits = false;
  float threshold = 0.5F;  // of binary accuracy, precision and recall
  float delta = 1;         // Huber's
  float label_smoothing = 0;
  std::uint32_t top = 5;           // how many of the likeliest classes count as right
  std::uint32_t thresholds = 200;  // along the curve
  // A focal loss's weight for each class, or for all; none if it doesn't balance them. Or
  // Tversky's for false positives and false negatives.
  std::vector<float> alphas;
  float gamma = 2;
  std::optional<int> ignored_class;      // whose rows are no part of a sparse loss
  std::optional<std::vector<int>> axes;  // over which Dice and Tversky add up; else all
};

}  // namespace stoker::trainer
