#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace stoker {

// How a string lies in an element.
enum class Text : std::uint8_t {
  kNone,
  kEndsAtNul,    // or fills its room
  kNulPadded,    // NumPy's bytes, which may have NULs within
  kSpacePadded,  // Fortran's
  kUtf32,
  kSwappedUtf32,
  kPointer,  // to one that ends at a NUL, or null
};

// As UTF-8. It lies in `stored`, where that points, or in `scratch`.
std::string_view text_in(std::span<const std::byte> stored, Text text, std::string& scratch);

std::uint64_t hash_text(std::string_view text);

void append_utf8(std::string& text, char32_t code_point);

}  // namespace stoker
