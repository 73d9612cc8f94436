#include "loader_worker/format/hdf5/lent_filters.hpp"

#include <hdf5.h>

#include <algorithm>
#include <memory>
#include <new>
#include <utility>

#include "common/arithmetic.hpp"
#include "common/error.hpp"
#include "loader_worker/codec/filters.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kLargestChunkBytes = 4 * kGiB;

std::string filter_failure;

// Replaces libhdf5's buffer with a decoded one, and returns how much of that is filled. A filter
// isn't told the chunk's size, so it starts from `least_bytes` or the size of the one before.
std::size_t undo_in_place(const Filter& filter, std::size_t stored_bytes, std::size_t least_bytes,
                          std::size_t& capacity, void*& buffer) {
  static std::size_t latest_bytes = 0;
  const std::span stored(static_cast<const std::byte*>(buffer), stored_bytes);
  for (std::size_t room_bytes = std::max({latest_bytes, least_bytes, 4 * kKiB});;) {
    std::unique_ptr<void, herr_t (*)(void*)> room(H5allocate_memory(room_bytes, /*clear=*/false),
                                                  H5free_memory);
    if (!room) throw std::bad_alloc();
    try {
      latest_bytes =
          undo_filter(filter, stored, {static_cast<std::byte*>(room.get()), room_bytes}).size();
    } catch (const OversizedChunk& error) {
      room_bytes = error.declared_bytes() > 0 ? error.declared_bytes() : 2 * room_bytes;
      if (room_bytes > kLargestChunkBytes) throw;
      continue;
    }
    if (latest_bytes == 0) throw CorruptChunk("it holds nothing");
    H5free_memory(buffer);
    buffer = room.release();
    capacity = room_bytes;
    return latest_bytes;
  }
}

// To libhdf5, no bytes mean failure.
template <std::uint32_t kId>
std::size_t run_filter(unsigned flags, std::size_t value_count, const unsigned* values,
                       std::size_t stored_bytes, std::size_t* capacity, void** buffer) {
  if ((flags & H5Z_FLAG_REVERSE) == 0) return 0;
  try {
    const std::optional<Filter> filter = parse_filter(kId, {values, value_count});
    if (!filter) throw CorruptChunk("its filter has unknown settings");
    // LZF's third value is the size of a chunk before any filter.
    const std::size_t whole_bytes = kId == kLzfFilter && value_count > 2 ? values[2] : 0;
    return undo_in_place(*filter, stored_bytes, whole_bytes, *capacity, *buffer);
  } catch (const std::exception& error) {
    filter_failure = std::string("a corrupt chunk: ") + error.what();
    return 0;
  }
}

template <std::uint32_t kId>
void lend() {
  const H5Z_class2_t type{.version = H5Z_CLASS_T_VERS,
                          .id = kId,
                          .encoder_present = 0,
                          .decoder_present = 1,
                          .name = name_of_filter(kId),
                          .filter = run_filter<kId>};
  require(H5Zregister(&type) >= 0, "libhdf5 takes our filters");
}

}  // namespace

void lend_filters_to_hdf5() {
  lend<kBzip2Filter>();
  lend<kLzfFilter>();
  lend<kBloscFilter>();
  lend<kLz4Filter>();
  lend<kBitshuffleFilter>();
  lend<kZstdFilter>();
  if (name_of_filter(kBlosc2Filter) != nullptr) lend<kBlosc2Filter>();
}

std::string take_filter_failure() {
  return std::exchange(filter_failure, {});
}

}  // namespace stoker
