// Losses and metrics, with the formulas of Keras's JAX and PyTorch back ends.
#pragma once

#include <cstdint>

#include "trainer/device/activation_kernels.hpp"

namespace stoker::trainer {

enum class ScoreKind : std::uint8_t {
  kSquaredError,
  kAbsoluteError,
  kPercentageError,
  kSquaredLogError,
  kHuber,
  kLogCosh,
  kBinaryCrossentropy,
  kCategoricalCrossentropy,
  kSparseCrossentropy,
  // The rest are only metrics.
  kRootSquaredError,
  // And for the rest, higher is better.
  kBinaryAccuracy,
  kCategoricalAccuracy,
  kSparseAccuracy,
  kTopAccuracy,
  kSparseTopAccuracy,
  // And the rest come from CountAbove.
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
STOKER_PORTABLE inline bool takes_class_numbers(ScoreKind kind) {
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
};

// For each threshold, sums to the positives and the negatives that are predicted above it.
struct CountAbove {
  std::size_t count;  // values
  std::size_t width;  // thresholds
  const float* thresholds;
  const float* predictions;
  const float* targets;

  STOKER_PORTABLE FloatPair operator()(std::size_t i, std::size_t threshold) const {
    const float above = predictions[i] > thresholds[threshold] ? 1 : 0;
    const float positive = targets[i] != 0 ? 1 : 0;
    return {above * positive, above * (1 - positive)};
  }
};

// Scores each row of predictions. A class number that is out of range is never used as an index,
// so it does no harm before it is reported.
struct ScoreRows {
  std::size_t count;  // rows
  std::size_t width;
  ScoreFormula formula;
  const float* predictions;
  const float* targets;
  float* gradient = nullptr;  // if set, receives the score's gradient times `gradient_scale`
  float gradient_scale = 1;
  const float* class_weights = nullptr;  // of the first `weighted_classes`; the others' are 1
  std::size_t weighted_classes = 0;

  STOKER_PORTABLE float operator()(std::size_t row) const {
    const float weight = weight_of(row);
    const float scale = gradient_scale * weight;
    switch (formula.kind) {
      case ScoreKind::kCategoricalCrossentropy:
      case ScoreKind::kSparseCrossentropy:
        return weight * (formula.from_logits ? crossentropy_of_logits(row, scale)
                                             : crossentropy(row, scale));
      case ScoreKind::kCategoricalAccuracy:
      case ScoreKind::kSparseAccuracy:
        return static_cast<float>(predicted_class(row)) == target_class(row) ? 1 : 0;
      case ScoreKind::kTopAccuracy:
      case ScoreKind::kSparseTopAccuracy: return is_among_top(row) ? 1 : 0;
      default: return weight * mean_of_elements(row, scale);
    }
  }

 private:
  struct Term {
    float value;
    float slope;
  };

  // Keras clips probabilities to this margin, and no gradient passes a clipped one.
  static constexpr float kMargin = 1e-7F;

  STOKER_PORTABLE static float clipped(float probability) {
    if (probability < kMargin) return kMargin;
    return probability > 1 - kMargin ? 1 - kMargin : probability;
  }

  STOKER_PORTABLE std::size_t predicted_class(std::size_t row) const {
    return index_of_largest(predictions + row * width, width);
  }

  STOKER_PORTABLE float target_class(std::size_t row) const {
    if (takes_class_numbers(formula.kind)) return targets[row];
    return static_cast<float>(index_of_largest(targets + row * width, width));
  }

  STOKER_PORTABLE static bool is_below(float number, std::size_t end) {
    return number >= 0 && number < static_cast<float>(end);
  }

  STOKER_PORTABLE float weight_of(std::size_t row) const {
    if (weighted_classes == 0) return 1;
    const float number = width == 1 ? rintf(targets[row]) : target_class(row);
    return is_below(number, weighted_classes) ? class_weights[static_cast<std::size_t>(number)] : 1;
  }

  STOKER_PORTABLE bool is_among_top(std::size_t row) const {
    const float number = target_class(row);
    if (!is_below(number, width)) return false;
    const float* p = predictions + row * width;
    const float own = p[static_cast<std::size_t>(number)];
    std::uint32_t likelier = 0;
    for (std::size_t j = 0; j < width; ++j) likelier += p[j] > own ? 1 : 0;
    return likelier < formula.top;
  }

  STOKER_PORTABLE float smoothed(float target, float classes) const {
    return target * (1 - formula.label_smoothing) + formula.label_smoothing / classes;
  }

  STOKER_PORTABLE float class_target(std::size_t row, std::size_t j) const {
    const auto classes = static_cast<float>(width);
    if (!takes_class_numbers(formula.kind)) return smoothed(targets[row * width + j], classes);
    return smoothed(targets[row] == static_cast<float>(j) ? 1 : 0, classes);
  }

  STOKER_PORTABLE Term binary_crossentropy(float predicted, float target) const {
    if (formula.from_logits) {
      return {target * softplus(-predicted) + (1 - target) * softplus(predicted),
              sigmoid(predicted) - target};
    }
    const float p = clipped(predicted);
    return {-target * logf(p) - (1 - target) * logf(1 - p),
            p == predicted ? (p - target) / (p * (1 - p)) : 0};
  }

  STOKER_PORTABLE Term element_term(float predicted, float target) const {
    const float error = predicted - target;
    const float size = fabsf(error);
    switch (formula.kind) {
      case ScoreKind::kAbsoluteError: return {size, sign_of(error)};
      case ScoreKind::kPercentageError: {
        const float percent = 100 / fmaxf(fabsf(target), kMargin);
        return {size * percent, sign_of(error) * percent};
      }
      case ScoreKind::kSquaredLogError: {
        const bool low = predicted < kMargin;
        const float gap = log1pf(low ? kMargin : predicted) - log1pf(fmaxf(target, kMargin));
        return {gap * gap, low ? 0 : 2 * gap / (1 + predicted)};
      }
      case ScoreKind::kHuber:
        if (size <= formula.delta) return {0.5F * error * error, error};
        return {formula.delta * (size - 0.5F * formula.delta), formula.delta * sign_of(error)};
      case ScoreKind::kLogCosh: return {size + log1pf(0.5F * expm1f(-2 * size)), tanhf(error)};
      case ScoreKind::kBinaryCrossentropy:
        return binary_crossentropy(predicted, smoothed(target, 2));
      case ScoreKind::kBinaryAccuracy:
        return {(predicted > formula.threshold ? 1.0F : 0.0F) == target ? 1.0F : 0.0F, 0};
      default: return {error * error, 2 * error};
    }
  }

  STOKER_PORTABLE float mean_of_elements(std::size_t row, float scale) const {
    const float share = 1 / static_cast<float>(width);
    float total = 0;
    for (std::size_t i = row * width; i < (row + 1) * width; ++i) {
      const Term term = element_term(predictions[i], targets[i]);
      total += term.value;
      if (gradient != nullptr) gradient[i] = scale * share * term.slope;
    }
    return total * share;
  }

  STOKER_PORTABLE float crossentropy(std::size_t row, float scale) const {
    const float* p = predictions + row * width;
    float total = 0;
    for (std::size_t j = 0; j < width; ++j) total += p[j];
    float loss = 0;
    float unclipped_target = 0;
    for (std::size_t j = 0; j < width; ++j) {
      const float share = p[j] / total;
      loss -= class_target(row, j) * logf(clipped(share));
      if (clipped(share) == share) unclipped_target += class_target(row, j);
    }
    for (std::size_t j = 0; gradient != nullptr && j < width; ++j) {
      const float share = p[j] / total;
      const float own = clipped(share) == share ? class_target(row, j) / p[j] : 0;
      gradient[row * width + j] = scale * (unclipped_target / total - own);
    }
    return loss;
  }

  STOKER_PORTABLE float crossentropy_of_logits(std::size_t row, float scale) const {
    const float* x = predictions + row * width;
    const float largest = x[predicted_class(row)];
    float total = 0;
    for (std::size_t j = 0; j < width; ++j) total += expf(x[j] - largest);
    const float log_total = logf(total);
    float loss = 0;
    float target_total = 0;
    for (std::size_t j = 0; j < width; ++j) {
      loss -= class_target(row, j) * (x[j] - largest - log_total);
      target_total += class_target(row, j);
    }
    for (std::size_t j = 0; gradient != nullptr && j < width; ++j) {
      const float probability = expf(x[j] - largest) / total;
      gradient[row * width + j] = scale * (probability * target_total - class_target(row, j));
    }
    return loss;
  }
};

}  // namespace stoker::trainer
