#include "loader_worker/decode/filters.hpp"

#include <fmt/core.h>
#include <libdeflate.h>

#include <cstring>
#include <memory>

#include "common/os/vector_level.hpp"

namespace stoker {
namespace {

std::size_t inflate(std::span<const std::byte> stored, std::span<std::byte> room) {
  static const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)>
      inflater(libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  std::size_t bytes = 0;
  if (libdeflate_zlib_decompress(inflater.get(), stored.data(), stored.size(), room.data(),
                                 room.size(), &bytes) != LIBDEFLATE_SUCCESS) {
    throw CorruptChunk("it doesn't inflate");
  }
  return bytes;
}

template <std::size_t kWidth>
void interleave(std::byte* __restrict target, const std::byte* __restrict planes,
                std::size_t count) {
  vectorised([=] {
#pragma GCC ivdep
    for (std::size_t element = 0; element < count; ++element) {
      for (std::size_t byte = 0; byte < kWidth; ++byte)
        target[element * kWidth + byte] = planes[byte * count + element];
    }
  });
}

std::size_t unshuffle(std::span<const std::byte> planes, std::size_t width,
                      std::span<std::byte> room) {
  if (planes.size() > room.size()) throw CorruptChunk("it is too long");
  const std::size_t count = width > 1 ? planes.size() / width : 0;
  if (width == 2) {
    interleave<2>(room.data(), planes.data(), count);
  } else if (width == 4) {
    interleave<4>(room.data(), planes.data(), count);
  } else if (width == 8) {
    interleave<8>(room.data(), planes.data(), count);
  } else {
    for (std::size_t element = 0; element < count; ++element) {
      for (std::size_t byte = 0; byte < width; ++byte)
        room[element * width + byte] = planes[byte * count + element];
    }
  }
  // What is left over from whole elements was not shuffled.
  std::memcpy(room.data() + count * width, planes.data() + count * width,
              planes.size() - count * width);
  return planes.size();
}

}  // namespace

bool can_decode(std::uint32_t filter_id) {
  return filter_id == kDeflateFilter || filter_id == kShuffleFilter;
}

std::span<const std::byte> ChunkDecoder::decode(std::span<const Filter> filters,
                                                std::uint32_t skipped,
                                                std::span<const std::byte> stored,
                                                std::size_t chunk_bytes) {
  // Between two filters a chunk may be a little larger than it is in the end.
  const std::size_t room_bytes = chunk_bytes + chunk_bytes / 64 + 1024;
  std::span<const std::byte> bytes = stored;
  for (std::size_t index = filters.size(), turn = 0; index-- > 0;) {
    if ((skipped >> index & 1) != 0) continue;
    const Filter& filter = filters[index];
    const std::span<std::byte> room = buffers_[turn++ % 2].reserve(room_bytes);
    bytes = room.first(filter.id == kDeflateFilter ? inflate(bytes, room)
                                                   : unshuffle(bytes, filter.element_bytes, room));
  }
  if (bytes.size() != chunk_bytes) {
    throw CorruptChunk(fmt::format("it holds {} bytes, not {}", bytes.size(), chunk_bytes));
  }
  return bytes;
}

}  // namespace stoker
