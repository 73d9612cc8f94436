// Undoes the transpositions that help numbers to compress. `target` is as long as `planes`, and
// `width` is the size of an element.
#pragma once

#include <cstddef>
#include <span>

namespace stoker {

// `planes` has the first byte of every element, then the second, and so on. What is left over from
// whole elements follows as it is.
void unshuffle_bytes(std::span<const std::byte> planes, std::size_t width, std::byte* target);

// `planes` has the lowest bit of every element's first byte, then the next bit, and so on, for a
// multiple of eight elements. It may be `target` itself.
void unshuffle_bits(std::span<const std::byte> planes, std::size_t width, std::byte* target);

}  // namespace stoker
