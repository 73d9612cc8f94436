#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "loader_worker/values/streaming_copy.hpp"

namespace stoker {

struct CopyAxis {
  std::uint64_t count;
  std::uint64_t source_stride;  // in bytes
  std::uint64_t target_stride;
};

// Copies a box of items between two arrays. `axes` go from the outermost of the source inwards, and
// are used up.
void strided_copy(std::byte* target, const std::byte* source, std::span<CopyAxis> axes,
                  std::uint64_t item_bytes, CopyHints hints = {});

}  // namespace stoker
