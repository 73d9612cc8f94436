#include "trainer/check/rounding_bound.hpp"

#include <algorithm>
#include <array>
#include <numeric>

namespace stoker::trainer {
namespace {

constexpr float kRoundingShare = 0x1p-20F;  // CUDA's functions are off by 4 of 2^-23 at most
constexpr float kSummingShare = 0x1p-16F;   // of the terms' sizes, in any order

using Arguments = std::array<Bounded, 3>;

bool is_inexact(Function function) {
  return is_costly(function) || (function >= Function::kAdd && function <= Function::kDivide) ||
         function == Function::kMultiplyAdd;
}

// These can change within their arguments' bounds, and yet be the same at both ends.
bool may_tip(Function function, const Arguments& in) {
  const auto [a, b, c] = in;
  if (function == Function::kSelect) return a.radius > 0 && std::abs(a.value) <= a.radius;
  const float reach = a.radius + b.radius;
  return function == Function::kEqual && reach > 0 && std::abs(a.value - b.value) <= reach;
}

Bounded bound_function(Function function, const Arguments& in) {
  const auto [a, b, c] = in;
  Bounded result{evaluate(function, a.value, b.value, c.value)};
  if (may_tip(function, in)) return {result.value, INFINITY};
  for (int i = 0; i < arity_of(function); ++i) {
    if (in[i].radius == 0) continue;
    float furthest = 0;
    for (const float shift : {-in[i].radius, in[i].radius}) {
      std::array moved{a.value, b.value, c.value};
      moved[i] += shift;
      const float other = evaluate(function, moved[0], moved[1], moved[2]);
      if (std::isfinite(shift) && bits_of(other) == bits_of(result.value)) continue;
      if (!std::isfinite(shift) || !std::isfinite(other - result.value) ||
          function == Function::kToInteger) {
        return {result.value, INFINITY};
      }
      furthest = std::max(furthest, std::abs(other - result.value));
    }
    result.radius += furthest;
  }
  if (is_inexact(function) && std::isfinite(result.value)) {
    const float product = function == Function::kMultiplyAdd ? a.value * b.value : 0;
    result.radius += kRoundingShare * (std::abs(result.value) + std::abs(product));
  }
  return result;
}

Bounded bound_instruction(const MapKernel& kernel, std::size_t last, std::span<void* const> arrays,
                          const KernelPlace& place) {
  std::array<Bounded, MapKernel::kMostInstructions> values;
  for (std::size_t i = 0; i <= last; ++i) {
    const auto& [function, from, as_integer, constant] = kernel.instructions[i];
    if (function == Function::kLoad) {
      const MapKernel::Operand& operand = kernel.operands[from[0]];
      values[i] = {load(operand.element, as_integer, arrays[from[0]], offset_at(place, operand))};
    } else if (function == Function::kConstant) {
      values[i] = {constant};
    } else if (function == Function::kIndex) {
      std::int64_t index = 0;
      for (std::size_t axis = 0; axis < place.size(); ++axis)
        index = index * kernel.extents[axis] + place[axis];
      values[i] = {float_of(static_cast<std::uint32_t>(index))};
    } else {
      values[i] = bound_function(function, {values[from[0]], values[from[1]], values[from[2]]});
    }
  }
  return values[last];
}

}  // namespace

Bounded bound_output(const MapKernel& kernel, const MapKernel::Output& output,
                     std::span<void* const> arrays, KernelPlace place) {
  if (output.fold == Fold::kNone)
    return bound_instruction(kernel, output.instruction, arrays, place);
  double total = start_of(output.fold);
  double radius = 0;
  do {
    const Bounded term = bound_instruction(kernel, output.instruction, arrays, place);
    if (output.fold == Fold::kSum) {
      total += term.value;
      radius += term.radius + kSummingShare * std::abs(term.value);
    } else {
      total = join(output.fold, static_cast<float>(total), term.value);
      radius = std::max<double>(radius, term.radius);
    }
  } while (advance_place(place, kernel, [&](std::size_t axis) { return kernel.is_folded[axis]; }));
  return {static_cast<float>(total), static_cast<float>(radius)};
}

std::ptrdiff_t offset_at(const KernelPlace& place, const MapKernel::Operand& operand) {
  return std::inner_product(place.begin(), place.end(), operand.strides.begin(), std::ptrdiff_t{0});
}

}  // namespace stoker::trainer
