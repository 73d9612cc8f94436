#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace stoker {

// Copies the rows at `places` of an array, one after another, to `target`.
void gather_rows(std::byte* target, const std::byte* rows, std::uint64_t row_bytes,
                 std::span<const std::uint64_t> places, bool streaming);

}  // namespace stoker
