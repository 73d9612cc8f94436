// Arithmetic on each value alone. Operands broadcast as in NumPy, and integers among them become
// floats. A result is stored as bfloat16 if an operand is.
#pragma once

#include <optional>

#include "common/error.hpp"
#include "trainer/graph/graph.hpp"

namespace stoker::trainer {

// A tensor or a number.
struct Term {
  Term(Tensor value) : tensor(value) {}  // NOLINT(google-explicit-constructor)
  Term(double value) : number(value) {}  // NOLINT(google-explicit-constructor)

  std::optional<Tensor> tensor;
  double number = 0;
};

Tensor operator-(Tensor x);
Tensor operator+(const Term& a, const Term& b);
Tensor operator-(const Term& a, const Term& b);
Tensor operator*(const Term& a, const Term& b);
Tensor operator/(const Term& a, const Term& b);

namespace ops {

// Throws a SpecError that reads "<the graph's scope> <problem>".
[[noreturn]] void refuse(const Graph& graph, std::string_view problem);

Tensor fill(Graph& graph, Shape shape, double value);
Tensor table(Graph& graph, Shape shape, std::vector<float> values);
// 0, 1, 2 and so on along `axis`, as floats, with an extent of 1 on the other axes.
Tensor count_along(Tensor like, std::size_t axis);
// Its value, if fill() made it.
std::optional<float> constant_of(Tensor x);

// To float32, bfloat16 or int32. Floats are cut toward zero.
Tensor cast(Tensor x, Element element);
Tensor as_float32(Tensor x);
Tensor stop_gradient(Tensor x);

// Of those from kNegate to kGate, kMultiplyAdd and kSelect. One term at least is a tensor.
Tensor apply(Function function, std::initializer_list<Term> terms);

inline Tensor abs(Tensor x) {
  return apply(Function::kAbs, {x});
}
inline Tensor sign(Tensor x) {
  return apply(Function::kSign, {x});
}
inline Tensor floor(Tensor x) {
  return apply(Function::kFloor, {x});
}
inline Tensor round(Tensor x) {
  return apply(Function::kRound, {x});
}
inline Tensor relu(Tensor x) {
  return apply(Function::kRelu, {x});
}
inline Tensor sqrt(Tensor x) {
  return apply(Function::kSqrt, {x});
}
inline Tensor exp(Tensor x) {
  return apply(Function::kExp, {x});
}
inline Tensor expm1(Tensor x) {
  return apply(Function::kExpm1, {x});
}
inline Tensor log(Tensor x) {
  return apply(Function::kLog, {x});
}
inline Tensor log1p(Tensor x) {
  return apply(Function::kLog1p, {x});
}
inline Tensor tanh(Tensor x) {
  return apply(Function::kTanh, {x});
}
inline Tensor sigmoid(Tensor x) {
  return apply(Function::kSigmoid, {x});
}
inline Tensor softplus(Tensor x) {
  return apply(Function::kSoftplus, {x});
}
inline Tensor erf(Tensor x) {
  return apply(Function::kErf, {x});
}
inline Tensor sin(Tensor x) {
  return apply(Function::kSin, {x});
}
inline Tensor cos(Tensor x) {
  return apply(Function::kCos, {x});
}
inline Tensor square(Tensor x) {
  return x * x;
}

// Where the two are equal, each gets half of the gradient.
inline Tensor maximum(const Term& a, const Term& b) {
  return apply(Function::kMaximum, {a, b});
}
inline Tensor minimum(const Term& a, const Term& b) {
  return apply(Function::kMinimum, {a, b});
}
inline Tensor less(const Term& a, const Term& b) {
  return apply(Function::kLess, {a, b});
}
inline Tensor less_equal(const Term& a, const Term& b) {
  return apply(Function::kLessEqual, {a, b});
}
inline Tensor equal(const Term& a, const Term& b) {
  return apply(Function::kEqual, {a, b});
}
inline Tensor not_equal(const Term& a, const Term& b) {
  return 1 - equal(a, b);
}
inline Tensor multiply_add(const Term& a, const Term& b, const Term& c) {
  return apply(Function::kMultiplyAdd, {a, b, c});
}
// The branch that is not taken gets a gradient of 0, which its own slope must not make a NaN.
inline Tensor where(Tensor condition, const Term& a, const Term& b) {
  return apply(Function::kSelect, {condition, a, b});
}

Tensor power(const Term& base, const Term& exponent);
// All of the gradient passes at the bounds themselves.
Tensor clip(Tensor x, double least, double most);
// 0 where the divisor is.
Tensor divide_no_nan(const Term& a, Tensor b);

// Whether an int32 is one of 0 to `end` - 1.
Tensor is_index(Tensor ids, std::uint32_t end);

// Two int32 scalars. Draws are a hash of them and of each value's place, so they are the same on
// every device, and are worked out again where storing them would cost more.
struct RandomKey {
  Tensor low;
  Tensor high;
};

// 1 with a chance of `rate`, which is below 1, and else 0.
Tensor random_bits(const RandomKey& key, const Shape& shape, double rate);
Tensor random_uniform(const RandomKey& key, const Shape& shape);  // between 0 and 1, and neither
Tensor random_normal(const RandomKey& key, const Shape& shape);

}  // namespace ops
}  // namespace stoker::trainer
