// Undoes HDF5's filters without libhdf5. Not for several threads: the codecs keep scratch memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>

#include "common/os/aligned_buffer.hpp"
#include "loader_worker/codec/corrupt_chunk.hpp"

namespace stoker {

// As registered with The HDF Group.
inline constexpr std::uint32_t kDeflateFilter = 1;
inline constexpr std::uint32_t kShuffleFilter = 2;
inline constexpr std::uint32_t kFletcher32Filter = 3;
inline constexpr std::uint32_t kBzip2Filter = 307;
inline constexpr std::uint32_t kLzfFilter = 32000;
inline constexpr std::uint32_t kBloscFilter = 32001;
inline constexpr std::uint32_t kLz4Filter = 32004;
inline constexpr std::uint32_t kBitshuffleFilter = 32008;
inline constexpr std::uint32_t kZstdFilter = 32015;
inline constexpr std::uint32_t kBlosc2Filter = 32026;

// Stored orders rely on plans that were made when libhdf5 read these two.
constexpr bool is_bzip2_or_blosc2(std::uint32_t id) {
  return id == kBzip2Filter || id == kBlosc2Filter;
}

// What compresses bitshuffle's blocks, by its own numbers.
enum class BlockCodec : std::uint32_t { kNone = 0, kLz4 = 2, kZstd = 3 };

struct Filter {
  std::uint32_t id = 0;
  std::uint32_t element_bytes = 0;   // of either shuffle
  std::uint32_t block_elements = 0;  // of bitshuffle; 0 for its default
  BlockCodec block_codec = BlockCodec::kNone;

  auto operator<=>(const Filter&) const = default;
};
static_assert(std::has_unique_object_representations_v<Filter>);

// Null for a filter that we don't undo.
const char* name_of_filter(std::uint32_t id);

// From the values that a file stores with a filter. Nothing unless we can undo it.
std::optional<Filter> parse_filter(std::uint32_t id, std::span<const unsigned> values);

// The result is the start of `room`, or of `stored`. Throws CorruptChunk.
std::span<const std::byte> undo_filter(const Filter& filter, std::span<const std::byte> stored,
                                       std::span<std::byte> room);

class ChunkDecoder {
 public:
  // `filters` are in the order in which they were applied; bit i of `skipped` says that the i-th
  // was not. The result has exactly `chunk_bytes`, and lasts until the next call.
  std::span<const std::byte> decode(std::span<const Filter> filters, std::uint32_t skipped,
                                    std::span<const std::byte> stored, std::size_t chunk_bytes);

 private:
  std::array<AlignedBuffer, 2> buffers_;
};

}  // namespace stoker
