// The LZ4 and bitshuffle filters, which cut a chunk into blocks and share one framing, big-endian:
//
//   8 bytes: the decoded size | 4: that of one block | for each block, 4: its stored size | data
//
// Each function writes the start of `room` and returns how much of it, or throws CorruptChunk.
#pragma once

#include <cstddef>
#include <span>

#include "loader_worker/codec/filters.hpp"

namespace stoker {

std::size_t undo_lz4(std::span<const std::byte> stored, std::span<std::byte> room);
std::size_t undo_bitshuffle(const Filter& filter, std::span<const std::byte> stored,
                            std::span<std::byte> room);

}  // namespace stoker
