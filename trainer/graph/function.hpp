// What a kernel can do to one value. To add a function, give it a line here and a slope in
// ops/map.cpp.
#pragma once

#include "trainer/graph/element.hpp"

namespace stoker::trainer {

// Truth is 1 or 0, as a float.
enum class Function : std::uint8_t {
  // These read no register, and each back end does them in its own way.
  kLoad,
  kConstant,
  kIndex,  // the value's place in its tensor, as an integer that wraps around

  kCopy,
  kRoundToBfloat16,
  kToFloat,
  kToInteger,
  kNegate,
  kAbs,
  kSign,
  kFloor,
  kRound,
  kRelu,
  kSqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kTanh,
  kSigmoid,
  kSoftplus,
  kErf,
  kSin,
  kCos,

  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMaximum,
  kMinimum,
  kPower,
  kLess,
  kLessEqual,
  kEqual,
  kGate,   // a where b is above 0, and else 0
  kBelow,  // a < b, of unsigned integers

  kMultiplyAdd,
  kSelect,  // b where a is not 0, and else c
  kDraw,    // 32 random bits for the index a, under the key b and c
};

inline constexpr Function kFirstComputed = Function::kCopy;
inline constexpr Function kLastFunction = Function::kDraw;

STOKER_PORTABLE constexpr int arity_of(Function function) {
  if (function < Function::kCopy) return 0;
  return function < Function::kAdd ? 1 : (function < Function::kMultiplyAdd ? 2 : 3);
}

// Dearer than reading the result from memory.
constexpr bool is_costly(Function function) {
  return (function >= Function::kSqrt && function <= Function::kCos) ||
         function == Function::kPower;
}

// A bijection of 32-bit words in which each bit affects all the others: MurmurHash3's last step.
STOKER_PORTABLE inline std::uint32_t scramble(std::uint32_t word) {
  word = (word ^ (word >> 16)) * 0x85ebca6bU;
  word = (word ^ (word >> 13)) * 0xc2b2ae35U;
  return word ^ (word >> 16);
}

STOKER_PORTABLE inline float sigmoid_of(float x) {
  return 1 / (1 + expf(-x));
}

// No maximum, minimum or ReLU hides a NaN.
STOKER_PORTABLE inline float evaluate(Function function, float a, float b, float c) {
  switch (function) {
    case Function::kRoundToBfloat16: return from_bfloat16(to_bfloat16(a));
    case Function::kToFloat: return static_cast<float>(static_cast<std::int32_t>(bits_of(a)));
    case Function::kToInteger: return integer_bits(a);
    case Function::kNegate: return -a;
    case Function::kAbs: return fabsf(a);
    case Function::kSign: return a > 0 ? 1 : (a < 0 ? -1 : a);
    case Function::kFloor: return floorf(a);
    case Function::kRound: return rintf(a);
    case Function::kRelu: return a < 0 ? 0 : a;
    case Function::kSqrt: return sqrtf(a);
    case Function::kExp: return expf(a);
    case Function::kExpm1: return expm1f(a);
    case Function::kLog: return logf(a);
    case Function::kLog1p: return log1pf(a);
    case Function::kTanh: return tanhf(a);
    case Function::kSigmoid: return sigmoid_of(a);
    case Function::kSoftplus: return (a > 0 ? a : 0) + log1pf(expf(-fabsf(a)));
    case Function::kErf: return erff(a);
    case Function::kSin: return sinf(a);
    case Function::kCos: return cosf(a);
    case Function::kAdd: return a + b;
    case Function::kSubtract: return a - b;
    case Function::kMultiply: return a * b;
    case Function::kDivide: return a / b;
    case Function::kMaximum: return a > b || std::isnan(a) ? a : b;
    case Function::kMinimum: return a < b || std::isnan(a) ? a : b;
    case Function::kPower: return powf(a, b);
    case Function::kLess: return a < b ? 1 : 0;
    case Function::kLessEqual: return a <= b ? 1 : 0;
    case Function::kEqual: return a == b ? 1 : 0;
    case Function::kGate: return b > 0 ? a : 0;
    case Function::kBelow: return bits_of(a) < bits_of(b) ? 1 : 0;
    case Function::kMultiplyAdd: return a * b + c;
    case Function::kSelect: return a != 0 ? b : c;
    case Function::kDraw: return float_of(scramble(scramble(bits_of(a) + bits_of(b)) ^ bits_of(c)));
    default: return a;
  }
}

// How a reduction joins values.
enum class Fold : std::uint8_t { kNone, kSum, kMaximum };

STOKER_PORTABLE inline float start_of(Fold fold) {
  return fold == Fold::kSum ? 0 : -INFINITY;
}

STOKER_PORTABLE inline float join(Fold fold, float a, float b) {
  return evaluate(fold == Fold::kSum ? Function::kAdd : Function::kMaximum, a, b, 0);
}

}  // namespace stoker::trainer
