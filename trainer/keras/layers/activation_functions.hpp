// The formulas of keras.activations. At a corner, each has the slope that it has in Keras.
#pragma once

#include <span>
#include <string_view>

#include "trainer/ops/map.hpp"

namespace stoker::trainer {

struct ActivationFunction {
  std::string_view name;
  Tensor (*function)(Tensor);  // null for linear
};

std::span<const ActivationFunction> activation_functions();

Tensor leaky_relu(Tensor x, double slope);
Tensor elu(Tensor x, double alpha);
Tensor relu6(Tensor x);
Tensor approximate_gelu(Tensor x);  // the default of keras.ops.gelu

inline constexpr double kSeluAlpha = 1.6732632423543772;
inline constexpr double kSeluScale = 1.0507009873554805;

}  // namespace stoker::trainer
