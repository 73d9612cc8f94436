#include "loader_worker/codec/block_frames.hpp"

#include <algorithm>
#include <cstdint>

#include "loader_worker/codec/codecs.hpp"
#include "loader_worker/codec/frame_reader.hpp"
#include "loader_worker/codec/shuffle.hpp"

namespace stoker {
namespace {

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
