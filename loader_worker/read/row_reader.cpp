#include "loader_worker/read/row_reader.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/text.hpp"
#include "loader_worker/values/strided_copy.hpp"

namespace stoker {
namespace {

constexpr std::size_t kMostRequests = 4096;

Box box_of(const Layout& layout, const Piece& piece) {
  Box box = layout.chunk_box(piece.source->stored_rows, piece.band, piece.tile);
  box.origin[layout.axis] = piece.first_row;
  box.extent[layout.axis] = piece.rows;
  return box;
}

Coordinates stored_strides(const Layout& layout, const Source& source) {
  if (layout.route != Route::kContiguous) return strides_of(layout.chunk, layout.rank);
  Coordinates dims;
  std::copy_n(layout.dims.begin(), layout.rank, dims.begin());
  dims[layout.axis] = source.stored_rows;
  return strides_of(dims, layout.rank);
}

// The bytes from a box's first element to its last: within the dataset if that is contiguous, else
// within the decoded chunk.
Extent span_of(const Layout& layout, const Piece& piece, const Box& box,
               const Coordinates& strides) {
  std::uint64_t first = 0;
  std::uint64_t count = 1;
  for (std::uint32_t axis = 0; axis < layout.rank; ++axis) {
    first += box.origin[axis] * strides[axis];
    count += (box.extent[axis] - 1) * strides[axis];
  }
  if (layout.route != Route::kContiguous) {
    first = (piece.first_row - piece.band * layout.band_rows()) * strides[layout.axis];
  }
  const std::uint64_t element_bytes = layout.element.bytes;
  return {piece.source->data_file, first * element_bytes, count * element_bytes};
}

std::span<const Pick> picks_within(std::span<const Pick> picks, const Layout& layout,
                                   const Box& box) {
  const std::uint64_t first = box.origin[layout.picked_axis];
  const std::uint64_t end = first + box.extent[layout.picked_axis];
  const auto from = std::ranges::upper_bound(picks, first, {}, &Pick::stored_end);
  return {from, std::ranges::lower_bound(from, picks.end(), end, {}, &Pick::stored)};
}

// `target` is the box's corner, but at the row's first column.
void copy_picks(std::byte* target, const std::byte* source, std::span<const CopyAxis> axes,
                std::uint64_t item_bytes, std::span<const Pick> picks, const Layout& layout,
                const Box& box) {
  const CopyAxis& along = axes[layout.picked_axis];
  const std::uint64_t origin = box.origin[layout.picked_axis];
  std::array<CopyAxis, kMostAxes> own;
  for (const Pick& pick : picks_within(picks, layout, box)) {
    const std::uint64_t first = std::max(pick.stored, origin);
    std::ranges::copy(axes, own.begin());
    own[layout.picked_axis].count = std::min(pick.stored_end(), origin + along.count) - first;
    strided_copy(target + (pick.place + first - pick.stored) * along.target_stride,
                 source + (first - origin) * along.source_stride, std::span(own).first(axes.size()),
                 item_bytes);
  }
}

}  // namespace

RowReader::RowReader(const Catalog& catalog, std::span<const ChunkEntry> index,
                     std::unique_ptr<Fetcher> fetcher, ArrayReader& arrays, Pulse& pulse)
    : catalog_(catalog),
      index_(index),
      arrays_(arrays),
      pulse_(pulse),
      fetcher_(std::move(fetcher)) {}

void RowReader::begin() {
  requests_.clear();
  extents_.clear();
}

void RowReader::add(const RowTarget& target, std::span<const RowRun> runs, Share share) {
  for_each_piece(catalog_, target.field, runs, share,
                 [&](const Piece& piece) { add_piece(piece, target); });
}

void RowReader::finish() {
  fetch_requests();
  arrays_.check_other_files();
}

void RowReader::add_piece(const Piece& piece, const RowTarget& target) {
  const Source& source = *piece.source;
  const Layout& layout = catalog_.layout_of(source);
  const Box box = box_of(layout, piece);
  if (layout.picked > 0 && picks_within(catalog_.picks_of(source), layout, box).empty()) return;
  ChunkEntry chunk{};
  if (layout.route == Route::kChunked && !source.is_distrusted) {
    chunk = index_[source.start + piece.band * layout.tile_count() + piece.tile];
  }
  // libhdf5 also knows best what a chunk that was never written holds.
  if (layout.route != Route::kContiguous && chunk.bytes == 0) {
    return deliver(piece, target, box,
                   {arrays_.read(source, box), strides_of(box.extent, layout.rank)});
  }
  Extent extent{source.data_file, chunk.address, chunk.bytes};
  if (!layout.is_decoded_whole) {
    extent = span_of(layout, piece, box, stored_strides(layout, source));
    extent.offset += layout.route == Route::kContiguous ? source.start : chunk.address;
  }
  requests_.push_back({piece, target, static_cast<std::uint32_t>(chunk.skipped_filters)});
  extents_.push_back(extent);
  if (requests_.size() == kMostRequests) fetch_requests();
}

void RowReader::fetch_requests() {
  fetcher_->fetch(extents_, [&](std::size_t index, std::span<const std::byte> stored) {
    const Request& request = requests_[index];
    const Layout& layout = catalog_.layout_of(*request.piece.source);
    const Box box = box_of(layout, request.piece);
    const bool foresees = index + 1 < extents_.size() && !layout.is_decoded_whole;
    deliver(request.piece, request.target, box, decode(request, box, stored),
            foresees ? fetcher_->mapped_address(extents_[index + 1]) : nullptr);
  });
  begin();
}

RowReader::Fetched RowReader::decode(const Request& request, const Box& box,
                                     std::span<const std::byte> stored) {
  const Piece& piece = request.piece;
  const Layout& layout = catalog_.layout_of(*piece.source);
  Fetched elements{stored, stored_strides(layout, *piece.source)};
  pulse_.step(layout.is_decoded_whole ? layout.chunk_bytes() : stored.size());
  if (!layout.is_decoded_whole) return elements;
  try {
    const Extent wanted = span_of(layout, piece, box, elements.strides);
    const auto filters = std::span(layout.filters).first(layout.filter_count);
    const bool is_gzip = std::ranges::count(filters, kDeflateFilter, &Filter::id) > 0;
    elements.bytes = pulse_
                         .during(is_gzip ? Activity::kInflating : Activity::kDecompressing,
                                 [&] {
                                   return decoder_.decode(filters, request.skipped_filters, stored,
                                                          layout.chunk_bytes());
                                 })
                         .subspan(wanted.offset, wanted.bytes);
    return elements;
  } catch (const CorruptChunk& error) {
    const ChunkEntry& chunk =
        index_[piece.source->start + piece.band * layout.tile_count() + piece.tile];
    throw DataError(fmt::format("{} has a corrupt chunk at row {}, byte {}: {}. Restore the file.",
                                catalog_.describe(*piece.source),
                                format_count(piece.band * layout.band_rows()),
                                format_count(chunk.address), error.what()));
  }
}

const std::byte* RowReader::values_of(const Piece& piece, DType dtype,
                                      std::span<const std::byte> elements) try {
  return element_decoder_.decode(catalog_.elements_of(*piece.source), dtype, elements).data();
} catch (const UnknownCode& code) {
  throw DataError(
      fmt::format("{} has the code {}, which has no name, at or after row {}. Write it again.",
                  catalog_.describe(*piece.source), code.what(), format_count(piece.first_row)));
}

void RowReader::deliver(const Piece& piece, const RowTarget& target, const Box& box,
                        const Fetched& elements, const std::byte* coming) {
  const Layout& layout = catalog_.layout_of(*piece.source);
  const std::uint64_t item_bytes = layout.element.values * dtype_size(target.dtype);
  const std::byte* items = values_of(piece, target.dtype, elements.bytes);

  std::array<CopyAxis, kMostAxes> axes;
  const std::uint64_t box_first = piece.source->field_row(piece.first_row);
  for (const RowRun& run : piece.runs) {
    std::uint64_t row_bytes = item_bytes;
    std::byte* corner = target.rows;
    for (std::uint32_t turn = 0; turn < layout.rank; ++turn) {
      const std::uint32_t axis = layout.is_column_major ? turn : layout.rank - 1 - turn;
      if (axis == layout.axis) continue;
      axes[axis] = {box.extent[axis], elements.strides[axis] * item_bytes, row_bytes};
      if (layout.picked == 0 || axis != layout.picked_axis) corner += box.origin[axis] * row_bytes;
      row_bytes *= layout.row_extent(axis);
    }
    const std::uint64_t first = std::max(run.first_row, box_first);
    const std::uint64_t end = std::min(run.end_row(), box_first + piece.rows);
    const std::uint64_t row_stride = elements.strides[layout.axis] * item_bytes;
    axes[layout.axis] = {end - first, row_stride, row_bytes};
    std::byte* to = corner + (run.place + (first - run.first_row)) * row_bytes;
    const std::byte* from = items + (first - box_first) * row_stride;
    const auto used = std::span(axes).first(layout.rank);
    if (layout.picked == 0) {
      strided_copy(to, from, used, item_bytes, {target.streaming, coming});
    } else {
      copy_picks(to, from, used, item_bytes, catalog_.picks_of(*piece.source), layout, box);
    }
  }
}

bool RowReader::reads_chunk_as_library_does(const Source& source, std::uint64_t chunk) {
  const Layout& layout = catalog_.layout_of(source);
  const ChunkEntry& entry = index_[source.start + chunk];
  const std::uint64_t band = chunk / layout.tile_count();
  const Box box = layout.chunk_box(source.stored_rows, band, chunk % layout.tile_count());
  const Request request{{&source, band, chunk % layout.tile_count(), box.origin[layout.axis],
                         box.extent[layout.axis]},
                        {},
                        static_cast<std::uint32_t>(entry.skipped_filters)};
  const std::uint64_t item_bytes = layout.element.bytes;
  const Coordinates dense = strides_of(box.extent, layout.rank);
  std::vector<std::byte> ours(dense[0] * box.extent[0] * item_bytes);
  const Extent extent{source.data_file, entry.address, entry.bytes};
  try {
    fetcher_->fetch({&extent, 1}, [&](std::size_t, std::span<const std::byte> stored) {
      const Fetched elements = decode(request, box, stored);
      std::array<CopyAxis, kMostAxes> axes;
      for (std::uint32_t axis = 0; axis < layout.rank; ++axis) {
        axes[axis] = {box.extent[axis], elements.strides[axis] * item_bytes,
                      dense[axis] * item_bytes};
      }
      strided_copy(ours.data(), elements.bytes.data(), std::span(axes).first(layout.rank),
                   item_bytes);
    });
  } catch (const DataError&) {
    // Whoever needs the chunk will say what is wrong. libhdf5 is no judge of that: it takes a chunk
    // that decodes to too few bytes.
    return true;
  }
  return std::ranges::equal(ours, arrays_.read(source, box));
}

}  // namespace stoker
