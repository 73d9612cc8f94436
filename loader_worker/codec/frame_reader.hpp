#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "loader_worker/codec/corrupt_chunk.hpp"

namespace stoker {

// The only way to the bytes of a framed chunk, so that no size in it can lead outside.
class FrameReader {
 public:
  explicit FrameReader(std::span<const std::byte> stored) : rest_(stored) {}

  std::span<const std::byte> take(std::uint64_t bytes) {
    if (bytes > rest_.size()) throw CorruptChunk("it ends before its last block does");
    const std::span<const std::byte> taken = rest_.first(bytes);
    rest_ = rest_.subspan(bytes);
    return taken;
  }

  // Big-endian.
  std::uint64_t take_number(std::size_t bytes) {
    std::uint64_t number = 0;
    for (const std::byte byte : take(bytes)) number = number << 8 | std::to_integer<unsigned>(byte);
    return number;
  }

  std::span<const std::byte> take_block() { return take(take_number(4)); }

  std::span<const std::byte> rest() const { return rest_; }

 private:
  std::span<const std::byte> rest_;
};

inline std::span<std::byte> first_of(std::span<std::byte> room, std::uint64_t bytes) {
  if (bytes > room.size()) throw OversizedChunk(bytes);
  return room.first(bytes);
}

}  // namespace stoker
