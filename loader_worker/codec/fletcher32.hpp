#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace stoker {

// As HDF5 defines it: over big-endian 16-bit words, the last one padded with a zero.
std::uint32_t fletcher32(std::span<const std::byte> bytes);

// What precedes the checksum at the end of `stored`. Throws CorruptChunk if they don't agree.
std::span<const std::byte> check_fletcher32(std::span<const std::byte> stored);

}  // namespace stoker
