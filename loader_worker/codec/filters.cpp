#include "loader_worker/codec/filters.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "loader_worker/codec/block_frames.hpp"
#include "loader_worker/codec/blosc2_frame.hpp"
#include "loader_worker/codec/codecs.hpp"
#include "loader_worker/codec/fletcher32.hpp"
#include "loader_worker/codec/shuffle.hpp"

namespace stoker {
namespace {

bool compresses(const Filter& filter) {
  if (filter.id == kBitshuffleFilter) return filter.block_codec != BlockCodec::kNone;
  return filter.id != kShuffleFilter && filter.id != kFletcher32Filter;
}

// The most that `filters` can make of a chunk. Checksums add little, but a compressor with small
// blocks can multiply it. Room that isn't written takes no memory.
std::size_t room_after(std::span<const Filter> filters, std::size_t chunk_bytes) {
  return (std::ranges::any_of(filters, compresses) ? 4 * chunk_bytes : chunk_bytes) + 1024;
}

}  // namespace

const char* name_of_filter(std::uint32_t id) {
  switch (id) {
    case kDeflateFilter: return "deflate";
    case kShuffleFilter: return "shuffle";
    case kFletcher32Filter: return "fletcher32";
    case kBzip2Filter: return "bzip2";
    case kLzfFilter: return "lzf";
    case kBloscFilter: return "blosc";
    case kLz4Filter: return "lz4";
    case kBitshuffleFilter: return "bitshuffle";
    case kZstdFilter: return "zstd";
    case kBlosc2Filter: return has_blosc2() ? "blosc2" : nullptr;
    default: return nullptr;
  }
}

std::optional<Filter> parse_filter(std::uint32_t id, std::span<const unsigned> values) {
  if (name_of_filter(id) == nullptr) return std::nullopt;
  if (id != kShuffleFilter && id != kBitshuffleFilter) return Filter{id};

  const auto value = [&](std::size_t index) { return index < values.size() ? values[index] : 0; };
  // Bitshuffle's first two values are its version.
  const Filter filter = id == kShuffleFilter
                            ? Filter{id, value(0)}
                            : Filter{id, value(2), value(3), static_cast<BlockCodec>(value(4))};
  const bool has_known_codec = filter.block_codec == BlockCodec::kNone ||
                               filter.block_codec == BlockCodec::kLz4 ||
                               filter.block_codec == BlockCodec::kZstd;
  if (filter.element_bytes == 0 || !has_known_codec) return std::nullopt;
  return filter;
}

std::span<const std::byte> undo_filter(const Filter& filter, std::span<const std::byte> stored,
                                       std::span<std::byte> room) {
  switch (filter.id) {
    case kDeflateFilter: return room.first(decompress_zlib(stored, room));
    case kShuffleFilter:
      if (stored.size() > room.size()) throw OversizedChunk(stored.size());
      unshuffle_bytes(stored, filter.element_bytes, room.data());
      return room.first(stored.size());
    case kFletcher32Filter: return check_fletcher32(stored);
    case kBzip2Filter: return room.first(decompress_bzip2(stored, room));
    case kLzfFilter: return room.first(decompress_lzf(stored, room));
    case kBloscFilter: return room.first(decompress_blosc(stored, room));
    case kLz4Filter: return room.first(undo_lz4(stored, room));
    case kBitshuffleFilter: return room.first(undo_bitshuffle(filter, stored, room));
    case kZstdFilter: return room.first(decompress_zstd(stored, room));
    case kBlosc2Filter: return room.first(undo_blosc2(stored, room));
    default: throw std::logic_error("a filter that parse_filter didn't make");
  }
}

std::span<const std::byte> ChunkDecoder::decode(std::span<const Filter> filters,
                                                std::uint32_t skipped,
                                                std::span<const std::byte> stored,
                                                std::size_t chunk_bytes) {
  std::span<const std::byte> bytes = stored;
  for (std::size_t index = filters.size(), turn = 0; index-- > 0;) {
    if ((skipped >> index & 1) != 0) continue;
    std::span<std::byte> room;
    // A checksum leaves the bytes where they are, so it takes no turn with the buffers.
    if (filters[index].id != kFletcher32Filter)
      room = buffers_[turn++ % 2].reserve(room_after(filters.first(index), chunk_bytes));
    bytes = undo_filter(filters[index], bytes, room);
  }
  if (bytes.size() != chunk_bytes) {
    throw CorruptChunk(fmt::format("it holds {} bytes, not {}", bytes.size(), chunk_bytes));
  }
  return bytes;
}

}  // namespace stoker
