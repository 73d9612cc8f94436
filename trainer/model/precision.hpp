#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace stoker::trainer {

enum class Precision : std::uint8_t { kFloat32, kTf32, kMixedBfloat16 };

inline constexpr std::array<std::string_view, 3> kPrecisionNames{"float32", "tf32",
                                                                 "mixed_bfloat16"};

inline std::string_view name_of(Precision precision) {
  return kPrecisionNames[static_cast<int>(precision)];
}

}  // namespace stoker::trainer
