// Conversions of float16 in plain arithmetic, which a compiler can vectorise. A cast gives the same
// bits, but from a double it is a call into the compiler's library for each value.
#pragma once

#include <bit>
#include <cstdint>

namespace stoker {

namespace half_floats {

inline constexpr int kExtraFractionBits = 42;                           // of a double
inline constexpr std::uint64_t kExtraBias = std::uint64_t{1008} << 52;  // of its exponent
inline constexpr std::uint64_t kDoubleInfinity = std::uint64_t{0x7ff} << 52;
inline constexpr std::uint64_t kInfinity = 0x7c00;
inline constexpr std::uint64_t kQuiet = 0x200;
inline constexpr std::uint64_t kLeastNormal = 0x400;
// A double of this size has the last place of a subnormal float16.
inline constexpr double kSubnormalAnchor = 0x1p28;

}  // namespace half_floats

// To the nearest, and on a tie the even one. A finite value must be below 65,520 in size.
inline std::uint16_t half_bits_of(double value) {
  using namespace half_floats;
  const auto bits = std::bit_cast<std::uint64_t>(value);
  const std::uint64_t size = bits << 1 >> 1;
  const std::uint64_t kept = size >> kExtraFractionBits;
  const std::uint64_t almost_half = (std::uint64_t{1} << (kExtraFractionBits - 1)) - 1;
  const std::uint64_t normal = (size - kExtraBias + almost_half + (kept & 1)) >> kExtraFractionBits;
  const auto subnormal =
      std::bit_cast<std::uint64_t>(std::bit_cast<double>(size) + kSubnormalAnchor) -
      std::bit_cast<std::uint64_t>(kSubnormalAnchor);
  std::uint64_t half =
      size < kExtraBias + (kLeastNormal << kExtraFractionBits) ? subnormal : normal;
  half = size == kDoubleInfinity ? kInfinity : half;
  half = size > kDoubleInfinity ? kInfinity | kQuiet | (kept & (kLeastNormal - 1)) : half;
  return static_cast<std::uint16_t>(half | (bits >> 63 << 15));
}

inline double value_of_half(std::uint16_t bits) {
  using namespace half_floats;
  const std::uint64_t size = bits & 0x7fffU;
  const auto subnormal = std::bit_cast<std::uint64_t>(
      std::bit_cast<double>(std::bit_cast<std::uint64_t>(kSubnormalAnchor) + size) -
      kSubnormalAnchor);
  std::uint64_t wide = size < kLeastNormal ? subnormal : (size << kExtraFractionBits) + kExtraBias;
  wide = size == kInfinity ? kDoubleInfinity : wide;
  wide = size > kInfinity ? kDoubleInfinity | (size | kQuiet) << kExtraFractionBits : wide;
  return std::bit_cast<double>(wide | std::uint64_t{bits} >> 15 << 63);
}

}  // namespace stoker
