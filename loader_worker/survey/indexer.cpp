#include "loader_worker/survey/indexer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "common/arithmetic.hpp"
#include "common/text.hpp"
#include "loader_worker/array/grid.hpp"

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

bool Indexer::is_small(const Source& source) const {
  return catalog_.layout_of(source).chunk_count(source.stored_rows) <= kChunksIndexedTogether;
}

bool Indexer::build(const Work& work, RowReader& reader) {
  const std::uint64_t first = share_start(index_.size(), work.part, work.parts);
  const std::uint64_t end = share_start(index_.size(), work.part + 1, work.parts);
  const std::uint64_t files = catalog_.files().count;
  std::vector<const Source*> small;
  for (const Source& source : catalog_.sources()) {
    if (!source.builds_index) continue;
    const std::uint64_t source_end =
        source.start + catalog_.layout_of(source).chunk_count(source.stored_rows);
    if (is_small(source)) {
      // Where there are files enough, each is opened by one worker, once.
      if (files >= work.parts ? share_holding(files, source.data_file, work.parts) == work.part
                              : first <= source.start && source.start < end)
        small.push_back(&source);
    } else if (source.start < end && source_end > first) {
      index_chunks(source, std::max(first, source.start) - source.start,
                   std::min(end, source_end) - source.start);
    }
  }
  std::ranges::stable_sort(small, {}, &Source::named_file);
  bool all_agree = true;
  for (const Source* source : small) {
    index_chunks(*source, 0, catalog_.layout_of(*source).chunk_count(source->stored_rows));
    all_agree &= check_source(*source, reader);
  }
  return all_agree;
}

void Indexer::index_chunks(const Source& source, std::uint64_t first, std::uint64_t end) {
  const Layout& layout = catalog_.layout_of(source);
  Node& node = arrays_.node_of(source);
  node.expect_all_chunks();
  const std::uint64_t tiles = layout.tile_count();
  const std::uint64_t chunk_bytes = layout.chunk_bytes();
  const std::uint64_t file_bytes = catalog_.file(source.data_file).stamp.bytes;

  for (std::uint64_t chunk = first; chunk < end; ++chunk) {
    const Box box = layout.chunk_box(source.stored_rows, chunk / tiles, chunk % tiles);
    auto found = node.locate(layout.is_one_row ? own_box(layout, box).origin : box.origin);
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
  std::uint64_t turn = 0;
  bool all_agree = true;
  for (const Source& source : catalog_.sources()) {
    if (source.builds_index && !is_small(source) && turn++ % work.parts == work.part)
      all_agree &= check_source(source, reader);
  }
  return all_agree;
}

bool Indexer::check_source(const Source& source, RowReader& reader) {
  if (agrees_with_library(source, reader)) {
    refuse_unwritten_samples(source);
    return true;
  }
  for (Source& other : catalog_.sources()) {
    if (other.start == source.start && catalog_.layout_of(other).route == Route::kChunked)
      other.is_distrusted = true;
  }
  return false;
}

// Reading would refuse them too, but perhaps hours later.
void Indexer::refuse_unwritten_samples(const Source& source) const {
  const Layout& layout = catalog_.layout_of(source);
  if (!layout.refuses_unwritten || layout.picked > 0 || !source.has_stream_rows) return;
  const std::uint64_t tiles = layout.tile_count();
  const auto is_read = [&](const FieldPlan& field) {
    const std::span<const Source> own = catalog_.sources_of(field.surveyed);
    return &source >= own.data() && &source < own.data() + own.size();
  };
  for (std::uint64_t chunk = 0; chunk < layout.chunk_count(source.stored_rows); ++chunk) {
    if (index_[source.start + chunk].bytes > 0) continue;
    if (std::ranges::none_of(plan_.fields, is_read)) return;
    arrays_.refuse_unwritten(source,
                             layout.chunk_box(source.stored_rows, chunk / tiles, chunk % tiles));
  }
}

bool Indexer::agrees_with_library(const Source& source, RowReader& reader) {
  const Layout& layout = catalog_.layout_of(source);
  const std::span<const ChunkEntry> entries =
      index_.subspan(source.start, layout.chunk_count(source.stored_rows));
  const auto is_present = [](const ChunkEntry& entry) { return entry.bytes > 0; };
  pulse_.step(entries.size_bytes());
  const std::uint64_t count = arrays_.node_of(source).count_chunks();
  if (std::cmp_not_equal(count, std::ranges::count_if(entries, is_present)))
    throw_lost_chunks(catalog_.describe(source));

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
