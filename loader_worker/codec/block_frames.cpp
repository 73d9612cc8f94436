#include "loader_worker/codec/block_frames.hpp"

#include <algorithm>
#include <cstdint>

#include "loader_worker/codec/codecs.hpp"
#include "loader_worker/codec/shuffle.hpp"

namespace stoker {
namespace {

// The only way to a chunk's bytes here, so that no size in it can lead outside.
class FrameReader {
 public:
  explicit FrameReader(std::span<const std::byte> stored) : rest_(stored) {}

  std::span<const std::byte> take(std::uint64_t bytes) {
    if (bytes > rest_.size()) throw CorruptChunk("it ends before its last block does");
    const std::span<const std::byte> taken = rest_.first(bytes);
    rest_ = rest_.subspan(bytes);
    return taken;
  }

  std::uint64_t take_number(std::size_t bytes) {
    std::uint64_t number = 0;
    for (const std::byte byte : take(bytes)) number = number << 8 | std::to_integer<unsigned>(byte);
    return number;
  }

  std::span<const std::byte> take_block() { return take(take_number(4)); }

 private:
  std::span<const std::byte> rest_;
};

std::span<std::byte> first_of(std::span<std::byte> room, std::uint64_t bytes) {
  if (bytes > room.size()) throw OversizedChunk(bytes);
  return room.first(bytes);
}

void decompress_block(BlockCodec codec, std::span<const std::byte> stored,
                      std::span<std::byte> block) {
  try {
    const auto decompress = codec == BlockCodec::kLz4 ? decompress_lz4_block : decompress_zstd;
    if (decompress(stored, block) == block.size()) return;
  } catch (const OversizedChunk&) {
    throw CorruptChunk("one of its blocks is too long");  // more room for the chunk wouldn't help
  }
  throw CorruptChunk("one of its blocks is too short");
}

// Files leave the size out when it is this one.
std::uint64_t default_block_elements(std::uint64_t width) {
  return std::max<std::uint64_t>(8192 / width / 8 * 8, 128);
}

}  // namespace

std::size_t undo_lz4(std::span<const std::byte> stored, std::span<std::byte> room) {
  FrameReader frame(stored);
  const std::span<std::byte> target = first_of(room, frame.take_number(8));
  const std::uint64_t block_bytes = frame.take_number(4);
  if (block_bytes == 0) throw CorruptChunk("its blocks have an impossible size");
  for (std::span<std::byte> rest = target; !rest.empty();) {
    const std::span<std::byte> block = rest.first(std::min(block_bytes, rest.size()));
    const std::span<const std::byte> packed = frame.take_block();
    if (packed.size() == block.size()) {  // it didn't compress
      std::ranges::copy(packed, block.begin());
    } else {
      decompress_block(BlockCodec::kLz4, packed, block);
    }
    rest = rest.subspan(block.size());
  }
  return target.size();
}

std::size_t undo_bitshuffle(const Filter& filter, std::span<const std::byte> stored,
                            std::span<std::byte> room) {
  // Without compression there is no framing either.
  const bool is_framed = filter.block_codec != BlockCodec::kNone;
  const std::uint64_t width = filter.element_bytes;
  FrameReader frame(stored);
  const std::span<std::byte> target =
      first_of(room, is_framed ? frame.take_number(8) : stored.size());
  std::uint64_t block_elements = is_framed ? frame.take_number(4) / width : filter.block_elements;
  if (block_elements == 0) block_elements = default_block_elements(width);
  if (block_elements % 8 != 0) throw CorruptChunk("its blocks have an impossible size");

  std::span<std::byte> rest = target;
  while (const std::uint64_t elements = std::min(block_elements, rest.size() / width / 8 * 8)) {
    const std::span<std::byte> block = rest.first(elements * width);
    if (is_framed) decompress_block(filter.block_codec, frame.take_block(), block);
    unshuffle_bits(is_framed ? block : frame.take(block.size()), width, block.data());
    rest = rest.subspan(block.size());
  }
  // The last elements, fewer than eight, are stored as they are.
  std::ranges::copy(frame.take(rest.size()), rest.begin());
  return target.size();
}

}  // namespace stoker
