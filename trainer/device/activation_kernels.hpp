#pragma once

#include <cstdint>

#include "trainer/device/portable.hpp"

namespace stoker::trainer {

enum class ActivationKind : std::uint8_t {
  kRelu,
  kLeakyRelu,
  kRelu6,
  kElu,
  kSelu,
  kGelu,
  kSilu,
  kSigmoid,
  kTanh,
  kSoftplus,
  kSoftsign,
  kExponential,
};

inline constexpr float kSeluScale = 1.0507009873554805F;
inline constexpr float kSeluAlpha = 1.6732632423543772F;

STOKER_PORTABLE inline float sigmoid(float x) {
  return 1 / (1 + expf(-x));
}

STOKER_PORTABLE inline float softplus(float x) {
  return (x > 0 ? x : 0) + log1pf(expf(-fabsf(x)));
}

STOKER_PORTABLE inline float normal_distribution(float x) {
  return 0.5F * (1 + erff(x * 0.7071067811865476F));
}

STOKER_PORTABLE inline float normal_density(float x) {
  return 0.3989422804014327F * expf(-0.5F * x * x);
}

// Has no branch around the call, which would keep a loop from being vectorised.
STOKER_PORTABLE inline float elu(float x, float alpha) {
  return (x < 0 ? 0 : x) + alpha * expm1f(0.5F * (x - fabsf(x)));
}

// `alpha` is the leaky ReLU's slope and the ELU's floor.
STOKER_PORTABLE inline float activate(ActivationKind kind, float alpha, float x) {
  switch (kind) {
    case ActivationKind::kRelu: return x < 0 ? 0 : x;
    case ActivationKind::kLeakyRelu: return x < 0 ? alpha * x : x;
    case ActivationKind::kRelu6: return x < 0 ? 0 : (x > 6 ? 6 : x);
    case ActivationKind::kElu: return elu(x, alpha);
    case ActivationKind::kSelu: return kSeluScale * elu(x, kSeluAlpha);
    case ActivationKind::kGelu: return x * normal_distribution(x);
    case ActivationKind::kSilu: return x * sigmoid(x);
    case ActivationKind::kSigmoid: return sigmoid(x);
    case ActivationKind::kTanh: return tanhf(x);
    case ActivationKind::kSoftplus: return softplus(x);
    case ActivationKind::kSoftsign: return x / (1 + fabsf(x));
    case ActivationKind::kExponential: return expf(x);
  }
  return x;
}

// The slope at `x`, where the value is `y`. At a corner it is the one that Keras takes.
STOKER_PORTABLE inline float activation_slope(ActivationKind kind, float alpha, float x, float y) {
  switch (kind) {
    case ActivationKind::kRelu: return y > 0 ? 1 : 0;
    case ActivationKind::kLeakyRelu: return x < 0 ? alpha : 1;
    case ActivationKind::kRelu6: return y > 0 && y < 6 ? 1 : 0;
    case ActivationKind::kElu: return x > 0 ? 1 : y + alpha;
    case ActivationKind::kSelu: return x > 0 ? kSeluScale : y + kSeluScale * kSeluAlpha;
    case ActivationKind::kGelu: return normal_distribution(x) + x * normal_density(x);
    case ActivationKind::kSilu: return y + sigmoid(x) * (1 - y);
    case ActivationKind::kSigmoid: return y * (1 - y);
    case ActivationKind::kTanh: return 1 - y * y;
    case ActivationKind::kSoftplus: return sigmoid(x);
    case ActivationKind::kSoftsign: return 1 / ((1 + fabsf(x)) * (1 + fabsf(x)));
    case ActivationKind::kExponential: return y;
  }
  return 1;
}

struct Activate {
  static constexpr ActivationKind kLastKind = ActivationKind::kExponential;
  std::size_t count;
  ActivationKind kind;
  float alpha;
  const float* input;
  float* output;

  STOKER_PORTABLE void operator()(std::size_t i) const {
    output[i] = activate(kind, alpha, input[i]);
  }
};

// The two gradients may be one array.
struct ActivateBackward {
  static constexpr ActivationKind kLastKind = ActivationKind::kExponential;
  std::size_t count;
  ActivationKind kind;
  float alpha;
  const float* input;
  const float* output;
  const float* output_gradient;
  float* input_gradient;

  STOKER_PORTABLE void operator()(std::size_t i) const {
    input_gradient[i] = output_gradient[i] * activation_slope(kind, alpha, input[i], output[i]);
  }
};

// Keras's ReLU layer, with all its options.
struct Rectifier {
  float negative_slope = 0;
  float threshold = 0;
  float most = INFINITY;
};

struct Rectify {
  std::size_t count;
  Rectifier rule;
  const float* input;
  float* output;

  STOKER_PORTABLE void operator()(std::size_t i) const {
    const float x = input[i];
    output[i] = x <= rule.threshold ? rule.negative_slope * (x - rule.threshold)
                                    : (x > rule.most ? rule.most : x);
  }
};

struct RectifyBackward {
  std::size_t count;
  Rectifier rule;
  const float* input;
  const float* output_gradient;
  float* input_gradient;

  STOKER_PORTABLE void operator()(std::size_t i) const {
    const float x = input[i];
    const float above = x > rule.threshold && x < rule.most ? 1 : 0;
    input_gradient[i] = output_gradient[i] * (x < rule.threshold ? rule.negative_slope : above);
  }
};

// The first of the largest.
STOKER_PORTABLE inline std::size_t index_of_largest(const float* values, std::size_t width) {
  std::size_t largest = 0;
  for (std::size_t j = 1; j < width; ++j) {
    if (values[j] > values[largest]) largest = j;
  }
  return largest;
}

// A row's values lie `stride` apart, which is 1 for a softmax over the last axis.
STOKER_PORTABLE inline std::size_t row_start(std::size_t row, std::size_t width,
                                             std::size_t stride) {
  return row / stride * stride * width + row % stride;
}

struct Softmax {
  std::size_t count;  // rows
  std::size_t width;
  const float* input;
  float* output;
  std::size_t stride = 1;

  STOKER_PORTABLE void operator()(std::size_t row) const {
    const std::size_t first = row_start(row, width, stride);
    const std::size_t end = first + width * stride;
    float largest = input[first];
    for (std::size_t i = first; i < end; i += stride) {
      if (input[i] > largest) largest = input[i];
    }
    float total = 0;
    for (std::size_t i = first; i < end; i += stride) {
      output[i] = expf(input[i] - largest);
      total += output[i];
    }
    for (std::size_t i = first; i < end; i += stride) output[i] /= total;
  }
};

struct SoftmaxBackward {
  std::size_t count;  // rows
  std::size_t width;
  const float* output;
  const float* output_gradient;
  float* input_gradient;
  std::size_t stride = 1;

  STOKER_PORTABLE void operator()(std::size_t row) const {
    const std::size_t first = row_start(row, width, stride);
    const std::size_t end = first + width * stride;
    float expected = 0;
    for (std::size_t i = first; i < end; i += stride) expected += output[i] * output_gradient[i];
    for (std::size_t i = first; i < end; i += stride) {
      input_gradient[i] = output[i] * (output_gradient[i] - expected);
    }
  }
};

}  // namespace stoker::trainer
