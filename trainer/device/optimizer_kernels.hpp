// Keras's optimizers, and what it does to a gradient before them.
#pragma once

#include "trainer/device/portable.hpp"

namespace stoker::trainer {

struct Regularizer {
  float l1 = 0;
  float l2 = 0;

  bool is_active() const { return l1 != 0 || l2 != 0; }
};

// Sums to a regulariser's part of the loss.
struct Penalize {
  std::size_t count;
  Regularizer regularizer;
  const float* weights;
  float* gradients;  // if set, the penalty's own is added

  STOKER_PORTABLE float operator()(std::size_t i) const {
    const float weight = weights[i];
    if (gradients != nullptr) {
      gradients[i] += regularizer.l1 * sign_of(weight) + 2 * regularizer.l2 * weight;
    }
    return regularizer.l1 * fabsf(weight) + regularizer.l2 * weight * weight;
  }
};

struct SumSquares {
  std::size_t count;
  const float* values;

  STOKER_PORTABLE float operator()(std::size_t i) const { return values[i] * values[i]; }
};

// Neither clipping hides a NaN.
struct ClipNorm {
  std::size_t count;
  float most;
  const float* squared_norm;  // left on the device by SumSquares, so the host need not wait for it
  float* values;

  STOKER_PORTABLE void operator()(std::size_t i) const {
    const float norm = sqrtf(*squared_norm);
    values[i] *= most / (norm <= most ? most : norm);
  }
};

struct ClipValues {
  std::size_t count;
  float most;
  float* values;

  STOKER_PORTABLE void operator()(std::size_t i) const {
    values[i] = fabsf(values[i]) > most ? copysignf(most, values[i]) : values[i];
  }
};

// SGD with momentum. The learning rate is inside the momentum, unlike PyTorch's.
struct MomentumUpdate {
  std::size_t count;
  float learning_rate;
  float momentum;
  bool nesterov;
  const float* gradients;
  float* momenta;
  float* weights;

  STOKER_PORTABLE void operator()(std::size_t i) const {
    const float descent = gradients[i] * learning_rate;
    const float kept = momenta[i] * momentum - descent;
    momenta[i] = kept;
    weights[i] += nesterov ? kept * momentum - descent : kept;
  }
};

// Epsilon is inside the square root, unlike PyTorch's.
struct RmsPropUpdate {
  std::size_t count;
  float learning_rate;
  float rho;
  float rate;  // 1 - rho
  float momentum;
  float epsilon;
  const float* gradients;
  float* velocities;
  float* momenta;            // only with a momentum
  float* average_gradients;  // only if centred
  float* weights;

  STOKER_PORTABLE void operator()(std::size_t i) const {
    const float gradient = gradients[i];
    float variance = rho * velocities[i] + rate * gradient * gradient;
    velocities[i] = variance;
    if (average_gradients != nullptr) {
      const float average = rho * average_gradients[i] + rate * gradient;
      average_gradients[i] = average;
      variance -= average * average;
      variance = variance < 0 ? 0 : variance;  // by rounding, under a steady gradient
    }
    float descent = learning_rate * gradient / sqrtf(variance + epsilon);
    if (momenta != nullptr) {
      descent += momentum * momenta[i];
      momenta[i] = descent;
    }
    weights[i] -= descent;
  }
};

// The bias correction is folded into `step_size`, so epsilon is added before it.
struct AdamUpdate {
  std::size_t count;
  float step_size;
  float momentum_rate;  // 1 - beta_1
  float velocity_rate;  // 1 - beta_2
  float epsilon;
  const float* gradients;
  float* momenta;
  float* velocities;
  float* weights;
  float* peak_velocities = nullptr;  // only for AMSGrad

  STOKER_PORTABLE void operator()(std::size_t i) const {
    const float gradient = gradients[i];
    const float momentum = momenta[i] + (gradient - momenta[i]) * momentum_rate;
    float velocity = velocities[i] + (gradient * gradient - velocities[i]) * velocity_rate;
    momenta[i] = momentum;
    velocities[i] = velocity;
    if (peak_velocities != nullptr) {
      velocity = peak_velocities[i] > velocity ? peak_velocities[i] : velocity;
      peak_velocities[i] = velocity;
    }
    weights[i] -= momentum * step_size / (sqrtf(velocity) + epsilon);
  }
};

}  // namespace stoker::trainer
