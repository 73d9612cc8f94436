// The types that tensors are stored in. A batch's fields may have any. What a graph computes is
// float32, bfloat16 or int32, and in a kernel's registers it is a float or the bits of an int32.
#pragma once

#include "common/spec/dtype.hpp"
#include "trainer/graph/portable.hpp"

namespace stoker::trainer {

enum class Element : std::uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat16,
  kFloat32,
  kFloat64,
  kBfloat16,
};

// Of any but a complex type.
inline Element element_of(DType dtype) {
  static_assert(static_cast<int>(Element::kFloat64) == static_cast<int>(DType::kFloat64));
  return static_cast<Element>(dtype);
}

STOKER_PORTABLE constexpr bool is_integer(Element element) {
  return element < Element::kFloat16;
}

STOKER_PORTABLE constexpr std::size_t bytes_of(Element element) {
  switch (element) {
    case Element::kBool:
    case Element::kInt8:
    case Element::kUInt8: return 1;
    case Element::kInt32:
    case Element::kUInt32:
    case Element::kFloat32: return 4;
    case Element::kInt64:
    case Element::kUInt64:
    case Element::kFloat64: return 8;
    default: return 2;
  }
}

STOKER_PORTABLE inline float half_to_float(std::uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const auto fraction = static_cast<float>(bits & 1023);
  float magnitude = fraction * 0x1p-24F;
  if (exponent > 0)
    magnitude = (fraction + 1024) * static_cast<float>(1 << (exponent - 1)) * 0x1p-24F;
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

// To the nearest, and a tie to the even one. A NaN stays one.
STOKER_PORTABLE inline std::uint16_t to_bfloat16(float value) {
  const std::uint32_t bits = bits_of(value);
  const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
  return static_cast<std::uint16_t>(
      (is_nan ? bits | 0x400000U : bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

STOKER_PORTABLE inline float from_bfloat16(std::uint16_t bits) {
  return float_of(std::uint32_t{bits} << 16);
}

// `Number` is float or double.
template <typename Number = float>
STOKER_PORTABLE Number read_number(Element element, const void* values, std::ptrdiff_t i) {
  switch (element) {
    case Element::kBool: return static_cast<const std::uint8_t*>(values)[i] != 0 ? 1 : 0;
    case Element::kInt8: return static_cast<Number>(static_cast<const std::int8_t*>(values)[i]);
    case Element::kInt16: return static_cast<Number>(static_cast<const std::int16_t*>(values)[i]);
    case Element::kInt32: return static_cast<Number>(static_cast<const std::int32_t*>(values)[i]);
    case Element::kInt64: return static_cast<Number>(static_cast<const std::int64_t*>(values)[i]);
    case Element::kUInt8: return static_cast<Number>(static_cast<const std::uint8_t*>(values)[i]);
    case Element::kUInt16: return static_cast<Number>(static_cast<const std::uint16_t*>(values)[i]);
    case Element::kUInt32: return static_cast<Number>(static_cast<const std::uint32_t*>(values)[i]);
    case Element::kUInt64: return static_cast<Number>(static_cast<const std::uint64_t*>(values)[i]);
    case Element::kFloat16: return half_to_float(static_cast<const std::uint16_t*>(values)[i]);
    case Element::kFloat32: return static_cast<const float*>(values)[i];
    case Element::kFloat64: return static_cast<Number>(static_cast<const double*>(values)[i]);
    case Element::kBfloat16: return from_bfloat16(static_cast<const std::uint16_t*>(values)[i]);
  }
  return NAN;
}

// The bits of an int32, cut toward zero. What doesn't fit becomes the nearest that does, and NaN
// the least, so that neither can pass for an index.
STOKER_PORTABLE inline float integer_bits(double number) {
  const double within = number >= 2147483647.0 ? 2147483647.0 : number;
  return float_of(static_cast<std::uint32_t>(
      static_cast<std::int32_t>(within >= -2147483648.0 ? within : -2147483648.0)));
}

// Into a register.
STOKER_PORTABLE inline float load(Element element, bool as_integer, const void* values,
                                  std::ptrdiff_t i) {
  if (!as_integer) return read_number(element, values, i);
  if (element == Element::kInt32) return float_of(static_cast<const std::uint32_t*>(values)[i]);
  return integer_bits(read_number<double>(element, values, i));
}

// From a register, as one of the types that are computed.
STOKER_PORTABLE inline void store(Element element, float value, void* values, std::ptrdiff_t i) {
  if (element == Element::kBfloat16) {
    static_cast<std::uint16_t*>(values)[i] = to_bfloat16(value);
  } else {
    static_cast<float*>(values)[i] = value;
  }
}

}  // namespace stoker::trainer
