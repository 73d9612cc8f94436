// Losses and metrics, with the formulas of Keras's JAX and PyTorch back ends.
#pragma once

#include <cstdint>

#include "trainer/device/activation_kernels.hpp"

namespace stoker::trainer {

enum class ScoreKind : std::uint8_t {
  kSquaredError,
  kAbsoluteError,
  kBinaryCrossentropy,
  kCategoricalCrossentropy,
  kSparseCrossentropy,
  kBinaryAccuracy,
  kCategoricalAccuracy,
  kSparseAccuracy,
};

// True if a row's target is one class number, not a row like the prediction.
STOKER_PORTABLE inline bool takes_class_numbers(ScoreKind kind) {
  return kind == ScoreKind::kSparseCrossentropy || kind == ScoreKind::kSparseAccuracy;
}

inline bool is_accuracy(ScoreKind kind) {
  return kind == ScoreKind::kBinaryAccuracy || kind == ScoreKind::kCategoricalAccuracy ||
         kind == ScoreKind::kSparseAccuracy;
}

struct ScoreFormula {
  ScoreKind kind = ScoreKind::kSquaredError;
  bool from_logits = false;
  float threshold = 0.5F;  // of binary accuracy
};

// Scores each row of predictions. A class number is compared and never used as an index, so one
// that is out of range does no harm before it is reported.
struct ScoreRows {
  std::size_t count;  // rows
  std::size_t width;
  ScoreFormula formula;
  const float* predictions;
  const float* targets;
  float* gradient = nullptr;  // if set, receives the score's gradient times `gradient_scale`
  float gradient_scale = 1;

  STOKER_PORTABLE float operator()(std::size_t row) const {
    switch (formula.kind) {
      case ScoreKind::kCategoricalCrossentropy:
      case ScoreKind::kSparseCrossentropy:
        return formula.from_logits ? crossentropy_of_logits(row) : crossentropy(row);
      case ScoreKind::kCategoricalAccuracy:
        return predicted_class(row) == index_of_largest(targets + row * width, width) ? 1 : 0;
      case ScoreKind::kSparseAccuracy:
        return static_cast<float>(predicted_class(row)) == targets[row] ? 1 : 0;
      default: return mean_of_elements(row);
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

  STOKER_PORTABLE float class_target(std::size_t row, std::size_t j) const {
    if (!takes_class_numbers(formula.kind)) return targets[row * width + j];
    return targets[row] == static_cast<float>(j) ? 1 : 0;
  }

  STOKER_PORTABLE Term element_term(float predicted, float target) const {
    const float error = predicted - target;
    if (formula.kind == ScoreKind::kSquaredError) return {error * error, 2 * error};
    if (formula.kind == ScoreKind::kAbsoluteError) {
      return {fabsf(error), error == 0 ? 0 : copysignf(1, error)};
    }
    if (formula.kind == ScoreKind::kBinaryAccuracy) {
      return {(predicted > formula.threshold ? 1.0F : 0.0F) == target ? 1.0F : 0.0F, 0};
    }
    if (formula.from_logits) {
      return {target * softplus(-predicted) + (1 - target) * softplus(predicted),
              sigmoid(predicted) - target};
    }
    const float p = clipped(predicted);
    return {-target * logf(p) - (1 - target) * logf(1 - p),
            p == predicted ? error / (p * (1 - p)) : 0};
  }

  STOKER_PORTABLE float mean_of_elements(std::size_t row) const {
    const float share = 1 / static_cast<float>(width);
    float total = 0;
    for (std::size_t i = row * width; i < (row + 1) * width; ++i) {
      const Term term = element_term(predictions[i], targets[i]);
      total += term.value;
      if (gradient != nullptr) gradient[i] = gradient_scale * share * term.slope;
    }
    return total * share;
  }

  STOKER_PORTABLE float crossentropy(std::size_t row) const {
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
      gradient[row * width + j] = gradient_scale * (unclipped_target / total - own);
    }
    return loss;
  }

  STOKER_PORTABLE float crossentropy_of_logits(std::size_t row) const {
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
      gradient[row * width + j] =
          gradient_scale * (probability * target_total - class_target(row, j));
    }
    return loss;
  }
};

}  // namespace stoker::trainer
