// The compression libraries, behind one signature. Each function writes the start of `room` and
// returns how much of it, or throws CorruptChunk.
#pragma once

#include <cstddef>
#include <span>

namespace stoker {

std::size_t decompress_zlib(std::span<const std::byte> stored, std::span<std::byte> room);
std::size_t decompress_lzf(std::span<const std::byte> stored, std::span<std::byte> room);
std::size_t decompress_lz4_block(std::span<const std::byte> stored, std::span<std::byte> room);
std::size_t decompress_zstd(std::span<const std::byte> stored, std::span<std::byte> room);
std::size_t decompress_blosc(std::span<const std::byte> stored, std::span<std::byte> room);
std::size_t decompress_bzip2(std::span<const std::byte> stored, std::span<std::byte> room);

// A build on the system's libraries may lack c-blosc2.
bool has_blosc2();
// One piece of a frame, which other bytes may follow.
std::size_t decompress_blosc2(std::span<const std::byte> stored, std::span<std::byte> room);

}  // namespace stoker
