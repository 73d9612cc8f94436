#include "trainer/keras/layers/activation_functions.hpp"

#include <fmt/format.h>

#include <array>
#include <numbers>

#include "trainer/ops/reduce.hpp"
#include "trainer/ops/softmax.hpp"

namespace stoker::trainer {
namespace {

// No gradient passes at either bound.
Tensor from_zero_to(double most, Tensor x) {
  return ops::where(ops::less_equal(most, x), most, ops::relu(x));
}

Tensor silu(Tensor x) {
  return x * ops::sigmoid(x);
}

Tensor hard_sigmoid(Tensor x) {
  return from_zero_to(1, ops::multiply_add(x, 1.0 / 6, 0.5));
}

Tensor hard_silu(Tensor x) {
  return x * hard_sigmoid(x);
}

Tensor gelu(Tensor x) {
  return x * ops::multiply_add(ops::erf(x * (std::numbers::sqrt2 / 2)), 0.5, 0.5);
}

Tensor sparse_plus(Tensor x) {
  return ops::where(ops::less(x, 1), ops::square(ops::relu(ops::multiply_add(x, 0.5, 0.5))), x);
}

Tensor glu(Tensor x) {
  const std::uint64_t width = x.shape().back();
  if (width % 2 != 0) {
    ops::refuse(*x.graph,
                fmt::format("cannot halve {} values for glu. Give it an even number.", width));
  }
  const auto half = [&](std::uint64_t start) {
    return ops::slice(x, x.rank() - 1, static_cast<std::int64_t>(start), width / 2);
  };
  return half(0) * ops::sigmoid(half(width / 2));
}

// The threshold is the greatest of (the sum of the k largest - 1) / k. Comparing each value with
// all the others finds those sums without sorting.
Tensor sparsemax(Tensor x) {
  const std::size_t last = x.rank() - 1;
  const Tensor others = ops::expand_dims(x, last);
  const Tensor counts = ops::less_equal(ops::expand_dims(x, last + 1), others);
  const Tensor levels = (ops::sum(counts * others, {last + 1}) - 1) / ops::sum(counts, {last + 1});
  return ops::relu(x - ops::max(ops::reshape(levels, x.shape()), {last}));
}

}  // namespace

Tensor leaky_relu(Tensor x, double slope) {
  return ops::where(ops::less(x, 0), x * slope, x);
}

Tensor elu(Tensor x, double alpha) {
  const Tensor is_positive = ops::less(0, x);
  return ops::where(is_positive, x, alpha * ops::expm1(ops::where(is_positive, 0, x)));
}

Tensor relu6(Tensor x) {
  return from_zero_to(6, x);
}

Tensor approximate_gelu(Tensor x) {
  const double scale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * ops::multiply_add(ops::tanh(scale * (x + 0.044715 * x * x * x)), 0.5, 0.5);
}

std::span<const ActivationFunction> activation_functions() {
  static constexpr auto kFunctions = std::to_array<ActivationFunction>({
      {"linear", nullptr},
      {"relu", ops::relu},
      {"leaky_relu", [](Tensor x) { return leaky_relu(x, 0.2); }},
      {"relu6", relu6},
      {"elu", [](Tensor x) { return elu(x, 1); }},
      {"celu", [](Tensor x) { return elu(x, 1); }},
      {"selu", [](Tensor x) { return kSeluScale * elu(x, kSeluAlpha); }},
      {"gelu", gelu},
      {"silu", silu},
      {"swish", silu},
      {"hard_silu", hard_silu},
      {"hard_swish", hard_silu},
      {"mish", [](Tensor x) { return x * ops::tanh(ops::softplus(x)); }},
      {"sigmoid", ops::sigmoid},
      {"hard_sigmoid", hard_sigmoid},
      {"log_sigmoid", [](Tensor x) { return -ops::softplus(-x); }},
      {"sparse_sigmoid", [](Tensor x) { return from_zero_to(1, ops::multiply_add(x, 0.5, 0.5)); }},
      {"tanh", ops::tanh},
      {"hard_tanh", [](Tensor x) { return ops::clip(x, -1, 1); }},
      {"softsign", [](Tensor x) { return x / (1 + ops::abs(x)); }},
      {"softplus", ops::softplus},
      {"sparse_plus", sparse_plus},
      {"squareplus", [](Tensor x) { return 0.5 * (x + ops::sqrt(ops::square(x) + 4)); }},
      {"tanh_shrink", [](Tensor x) { return x - ops::tanh(x); }},
      {"soft_shrink", [](Tensor x) { return x - ops::clip(x, -0.5, 0.5); }},
      {"hard_shrink", [](Tensor x) { return ops::where(ops::less_equal(ops::abs(x), 0.5), 0, x); }},
      {"exponential", ops::exp},
      {"glu", glu},
      {"softmax", [](Tensor x) { return ops::softmax(x, {x.rank() - 1}); }},
      {"log_softmax", [](Tensor x) { return ops::log_softmax(x, {x.rank() - 1}); }},
      {"sparsemax", sparsemax},
  });
  return kFunctions;
}

}  // namespace stoker::trainer
