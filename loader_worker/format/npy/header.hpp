// NumPy's format, versions 1 to 3: the magic, the version, a length, and a Python dict of that
// length.
#pragma once

#include <cstdint>
#include <string_view>

#include "loader_worker/array/format.hpp"

namespace stoker {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";
inline constexpr std::uint64_t kNpyPreambleBytes = 12;

// Where the values start, from a file's first kNpyPreambleBytes. Both throw Unreadable.
std::uint64_t npy_header_bytes(std::string_view start);
// From at least so many.
ArrayFacts parse_npy_header(std::string_view start);

}  // namespace stoker
