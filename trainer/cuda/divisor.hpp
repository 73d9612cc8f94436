#pragma once

#include "trainer/graph/portable.hpp"

namespace stoker::trainer {

// A GPU has no instruction that divides integers, so this multiplies by a reciprocal, as Granlund
// and Montgomery do. Both numbers are below 2^31.
struct Divisor {
  std::uint32_t value = 1;
  std::uint32_t multiplier = 1;
  std::uint32_t shift = 0;

  static Divisor of(std::uint32_t number) {
    std::uint32_t bits = 0;
    while ((std::uint64_t{1} << bits) < number) ++bits;
    const std::uint64_t excess = (std::uint64_t{1} << bits) - number;
    return {number, static_cast<std::uint32_t>((excess << 32) / number + 1), bits};
  }

  STOKER_PORTABLE std::uint32_t quotient(std::uint32_t number) const {
    return (static_cast<std::uint32_t>(std::uint64_t{number} * multiplier >> 32) + number) >> shift;
  }

  // Leaves the quotient in `number`, and returns the remainder.
  STOKER_PORTABLE std::uint32_t split(std::uint32_t& number) const {
    const std::uint32_t whole = number;
    number = quotient(whole);
    return whole - number * value;
  }
};

}  // namespace stoker::trainer
