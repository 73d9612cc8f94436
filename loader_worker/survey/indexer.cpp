#include "loader_worker/survey/indexer.hpp"

#include <fmt/core.h>

#include <algorithm>

#include <set>

#include "common/arithmetic.hpp"
#include "common/text.hpp"
#include "loader_worker/format/hdf5/driver.hpp"

namespace stoker {
namespace {

// Decoding a larger chunk twice would delay the first batch.
constexpr std::uint64_t kLargestComparedChunkBytes = 2 * kMiB;
// Of a stream with more datasets than this, only so many have chunks compared.
constexpr std::uint64_t kMostComparedDatasets = 64;

bool is_edge(const Layout& layout, const Box& box) {
  return !std::equal(box.extent.begin(), box.extent.begin() + layout.rank, layout.chunk.begin());
}

}  // namespace

void Indexer::build(const Work& work) {
  const std::uint64_t first = share_start(index_.size(), work.part, work.parts);
  const std::uint64_t end = share_start(index_.size(), work.part + 1, work.parts);
  for (const Source& source : catalog_.sources()) {
    const Layout& layout = catalog_.layout_of(source);
    if (layout.route != Route::kChunked || source.start >= end) continue;
    const std::uint64_t source_end = source.start + layout.chunk_count(source.rows);
    if (source_end <= first) continue;
    index_chunks(source, std::max(first, source.start) - source.start,
                 std::min(end, source_end) - source.start);
  }
}

void Indexer::index_chunks(const Source& source, std::uint64_t first, std::uint64_t end) {
  const Layout& layout = catalog_.layout_of(source);
  const hid_t dataset = library_.dataset(source);
  const std::uint64_t tiles = layout.tile_count();
  const std::uint64_t chunk_bytes = layout.chunk_bytes();
  const std::uint64_t file_bytes = catalog_.files()[source.data_file].stamp.bytes;

  for (std::uint64_t chunk = first; chunk < end; ++chunk) {
    pulse_.step();
    const Box box = layout.chunk_box(source.rows, chunk / tiles, chunk % tiles);
    auto found = locate_chunk_number(dataset, layout, source.rows, chunk);
    index_[source.start + chunk] = {};  // a damaged entry of the disk cache may have been here
    if (!found) continue;
    if (found->address > file_bytes || found->bytes > file_bytes - found->address ||
        found->bytes == 0 || found->bytes > 2 * chunk_bytes + kMiB ||
        (layout.filter_count == 0 && found->bytes != chunk_bytes)) {
      throw DataError(
          fmt::format("{} has a chunk at row {} whose place or size is impossible. The file is "
                      "damaged; restore it.",
                      catalog_.describe(source), format_count(box.origin[layout.axis])));
    }
    if (layout.stores_edge_chunks_unfiltered && is_edge(layout, box)) found->skipped_filters = ~0U;
    index_[source.start + chunk] = {found->address, found->skipped_filters & 0xff,
                                    static_cast<std::uint32_t>(found->bytes)};
  }
}

bool Indexer::check(const Work& work, RowReader& reader) {
  const std::span<Source> sources = catalog_.sources();
  std::uint64_t turn = 0;
  bool all_agree = true;
  for (Source& source : sources) {
    if (catalog_.layout_of(source).route != Route::kChunked || turn++ % work.parts != work.part)
      continue;
    source.is_distrusted = !agrees_with_library(source, reader);
    all_agree &= !source.is_distrusted;
  }
  return all_agree;
}

bool Indexer::agrees_with_library(const Source& source, RowReader& reader) {
  const Layout& layout = catalog_.layout_of(source);
  const std::span<const ChunkEntry> entries =
      index_.subspan(source.start, layout.chunk_count(source.rows));
  const auto is_present = [](const ChunkEntry& entry) { return entry.bytes > 0; };
  const hid_t dataset = library_.dataset(source);
  hsize_t count = 0;
  pulse_.step(entries.size_bytes());
  const bool is_counted =
      H5Dget_num_chunks(dataset, Handle(H5Dget_space(dataset)).get(), &count) >= 0;
  rethrow_driver_failure();
  if (!is_counted || std::cmp_not_equal(count, std::ranges::count_if(entries, is_present)))
    return false;

  const std::uint64_t spacing = divide_up(catalog_.sources().size(), kMostComparedDatasets);
  if (count == 0 || layout.chunk_bytes() > kLargestComparedChunkBytes ||
      (&source - catalog_.sources().data()) % spacing != 0) {
    return true;
  }
  // A wrong order of the grid would spare the first chunk and the last, but not one in between.
  for (const std::uint64_t from : std::set<std::uint64_t>{entries.size() / 3, entries.size() - 1}) {
    const auto rest = entries.subspan(from);
    const std::uint64_t chunk = from + (std::ranges::find_if(rest, is_present) - rest.begin());
    if (chunk < entries.size() && !reader.reads_chunk_as_library_does(source, chunk)) return false;
  }
  return true;
}

}  // namespace stoker
