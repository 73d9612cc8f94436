// Whole-number arithmetic on sizes and counts.
#pragma once

#include <cstdint>

namespace stoker {

inline constexpr std::uint64_t kKiB = 1024;
inline constexpr std::uint64_t kMiB = 1024 * kKiB;
inline constexpr std::uint64_t kGiB = 1024 * kMiB;
inline constexpr std::uint64_t kHugePageBytes = 2 * kMiB;

constexpr std::uint64_t divide_up(std::uint64_t value, std::uint64_t divisor) {
  return value / divisor + (value % divisor == 0 ? 0 : 1);
}

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t multiple) {
  return divide_up(value, multiple) * multiple;
}

constexpr std::uint64_t round_down(std::uint64_t value, std::uint64_t multiple) {
  return value - value % multiple;
}

// Where part `part` starts when `total` things are cut into `parts` parts, equal to within one.
constexpr std::uint64_t share_start(std::uint64_t total, std::uint64_t part, std::uint64_t parts) {
  return static_cast<std::uint64_t>(static_cast<__uint128_t>(total) * part / parts);
}

// The part that holds thing `index`.
constexpr std::uint64_t share_holding(std::uint64_t total, std::uint64_t index,
                                      std::uint64_t parts) {
  return static_cast<std::uint64_t>((static_cast<__uint128_t>(index + 1) * parts - 1) / total);
}

}  // namespace stoker
