#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include "common/arithmetic.hpp"

namespace stoker {

// A smaller batch reaches the consumer sooner through the processor's caches.
inline constexpr std::uint64_t kLeastStreamedBufferBytes = 256 * kKiB;

struct Gather {
  const std::byte* rows = nullptr;
  std::uint64_t row_bytes = 0;
  std::uint64_t item_bytes = 0;  // of a row, or of a window's rows
  bool streaming = false;
};

// Copies the items that start at rows `places`, one after another, to `target`.
void gather_items(const Gather& from, std::span<const std::uint64_t> places, std::byte* target);

}  // namespace stoker
