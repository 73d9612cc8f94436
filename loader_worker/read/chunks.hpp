// Gets at the chunks of a stream's arrays: where they are, their elements and their values.
#pragma once

#include "common/shm/pulse.hpp"
#include "loader_worker/array/catalog.hpp"
#include "loader_worker/read/array_reader.hpp"
#include "loader_worker/values/strided_copy.hpp"

namespace stoker {

// What the readers of rows and of boxes share. Each result lasts until the next call.
class Chunks {
 public:
  Chunks(const Catalog& its_catalog, std::span<const ChunkEntry> index,
         std::unique_ptr<Fetcher> its_fetcher, ArrayReader& its_arrays, Pulse& its_pulse)
      : catalog(its_catalog),
        arrays(its_arrays),
        pulse(its_pulse),
        fetcher(std::move(its_fetcher)),
        index_(index) {}

  // Chunks are numbered band by band. All zeros if the array's format must be asked for it.
  ChunkEntry entry(const Source& source, std::uint64_t chunk) const {
    const bool is_indexed =
        catalog.layout_of(source).route == Route::kChunked && !source.is_distrusted;
    return is_indexed ? index_[source.start + chunk] : ChunkEntry{};
  }
  // Undoes its filters.
  std::span<const std::byte> decode(const Source& source, std::uint64_t chunk,
                                    std::span<const std::byte> stored);
  // `row` is the array's, for messages.
  const std::byte* values_of(const Source& source, std::uint64_t row, DType dtype,
                             std::span<const std::byte> elements);

  const Catalog& catalog;
  ArrayReader& arrays;
  Pulse& pulse;
  const std::unique_ptr<Fetcher> fetcher;
  // If set, it runs when values_of has its result in private memory, and may throw.
  std::function<void()> before_writing;

 private:
  std::span<const ChunkEntry> index_;
  ChunkDecoder decoder_;
  ElementDecoder element_decoder_;
  std::span<const std::byte> decoded_;  // the latest chunk, if that is in the decoder's memory
  AlignedBuffer copy_;
};

// In elements: within the array if that is contiguous, else within a chunk.
Coordinates stored_strides(const Layout& layout, const Source& source);

std::span<const Pick> picks_within(std::span<const Pick> picks, const Layout& layout,
                                   const Box& box);
// `target` is the box's corner, but at the row's first column.
void copy_picks(std::byte* target, const std::byte* source, std::span<const CopyAxis> axes,
                std::uint64_t item_bytes, std::span<const Pick> picks, const Layout& layout,
                const Box& box);

}  // namespace stoker
