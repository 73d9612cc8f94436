#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "common/plan/plan.hpp"

namespace stoker {

// A value that the target type can't hold.
struct Misfit {
  std::size_t index = 0;
  std::string value;
};

// Converts `count` values, and stops at the first that doesn't fit. Arithmetic is done in double
// precision and then rounded, so every vector level gives the same bits. No alignment is needed.
std::optional<Misfit> convert_values(const Conversion& conversion, std::byte* target,
                                     const std::byte* source, std::size_t count);

// Reverses the bytes of each value.
void swap_bytes(std::byte* target, const std::byte* source, std::size_t count,
                std::size_t value_bytes);

}  // namespace stoker
