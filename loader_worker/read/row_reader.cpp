#include "loader_worker/read/row_reader.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/text.hpp"
#include "loader_worker/values/strided_copy.hpp"

namespace stoker {
namespace {

constexpr std::size_t kMostRequests = 4096;

std::uint64_t number_of(const Piece& piece, const Layout& layout) {
  return piece.band * layout.tile_count() + piece.tile;
}

Box box_of(const Layout& layout, const Piece& piece) {
  Box box = layout.chunk_box(piece.source->stored_rows, piece.band, piece.tile);
  box.origin[layout.axis] = piece.first_row;
  box.extent[layout.axis] = piece.rows;
  return box;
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

// Whether a piece is one run of bytes, in the file and in its target. That needs no boxes.
bool is_one_stretch(const Layout& layout, const RowTarget& target) {
  return layout.route == Route::kContiguous && target.sink == nullptr && target.row_stride == 0 &&
         layout.has_separable_rows() && can_feed_sink(layout, false);
}

void feed_sink(const RowSink& sink, const Piece& piece, const Layout& layout, const Box& box,
               const std::byte* items, std::uint64_t value_bytes) {
  std::uint64_t first_value = 0;
  std::uint64_t count = layout.element.values;
  for (std::uint32_t axis = 1; axis < layout.rank; ++axis) {
    first_value = first_value * layout.dims[axis] + box.origin[axis] * layout.element.values;
    count *= box.extent[axis];
  }
  const std::uint64_t box_first = piece.source->field_row(piece.first_row);
  for (const RowRun& run : piece.runs) {
    const std::uint64_t first = std::max(run.first_row, box_first);
    const std::uint64_t end = std::min(run.end_row(), box_first + piece.rows);
    sink({items + (first - box_first) * count * value_bytes,
          {first, end - first, run.place + (first - run.first_row)},
          first_value,
          count});
  }
}

}  // namespace

bool can_feed_sink(const Layout& layout, bool takes_parts_of_rows) {
  if (layout.axis != 0 || layout.part_axis || layout.picked > 0 || layout.is_column_major)
    return false;
  const auto inner = [&](const Coordinates& all) {
    return std::span(all).subspan(1, layout.rank - 1);
  };
  return std::ranges::equal(inner(layout.chunk), inner(layout.dims)) ||
         (takes_parts_of_rows && layout.route == Route::kContiguous && layout.band_rows() == 1);
}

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
  chunks_.arrays.check_other_files();
}

void RowReader::add_piece(const Piece& piece, const RowTarget& target) {
  const Source& source = *piece.source;
  const Layout& layout = catalog_.layout_of(source);
  if (is_one_stretch(layout, target)) {
    const std::uint64_t row_bytes = layout.chunk_bytes() / layout.band_rows();
    return add_request(
        {piece, target, /*is_one_stretch=*/true},
        {source.data_file, source.start + piece.first_row * row_bytes, piece.rows * row_bytes});
  }
  const Box box = box_of(layout, piece);
  if (layout.picked > 0 && picks_within(catalog_.picks_of(source), layout, box).empty()) return;
  const ChunkEntry chunk = layout.route == Route::kChunked
                               ? chunks_.entry(source, number_of(piece, layout))
                               : ChunkEntry{};
  // libhdf5 also knows best what a chunk that was never written holds.
  if (layout.route != Route::kContiguous && chunk.bytes == 0) {
    return deliver(piece, target, box,
                   {chunks_.arrays.read(source, box), strides_of(box.extent, layout.rank)});
  }
  Extent extent{source.data_file, chunk.address, chunk.bytes};
  if (!layout.is_decoded_whole) {
    extent = span_of(layout, piece, box, stored_strides(layout, source));
    extent.offset += layout.route == Route::kContiguous ? source.start : chunk.address;
  }
  add_request({piece, target}, extent);
}

void RowReader::add_request(const Request& wanted, const Extent& extent) {
  requests_.push_back(wanted);
  extents_.push_back(extent);
  if (requests_.size() == kMostRequests) fetch_requests();
}

void RowReader::fetch_requests() {
  chunks_.fetcher->fetch(extents_, [&](std::size_t index, std::span<const std::byte> stored) {
    const Request& request = requests_[index];
    const Layout& layout = catalog_.layout_of(*request.piece.source);
    const bool foresees = index + 1 < extents_.size() && !layout.is_decoded_whole;
    const std::byte* coming =
        foresees ? chunks_.fetcher->mapped_address(extents_[index + 1]) : nullptr;
    if (request.is_one_stretch) return deliver_stretch(request, stored, coming);
    const Box box = box_of(layout, request.piece);
    deliver(request.piece, request.target, box, decode(request, box, stored), coming);
  });
  begin();
}

void RowReader::deliver_stretch(const Request& request, std::span<const std::byte> stored,
                                const std::byte* coming) {
  const Piece& piece = request.piece;
  const RowTarget& target = request.target;
  const ElementFormat& element = catalog_.layout_of(*piece.source).element;
  const std::uint64_t bytes =
      stored.size() / element.bytes * element.values * dtype_size(target.dtype);
  const RowRun& run = piece.runs.front();
  const std::uint64_t place =
      run.place + (piece.source->field_row(piece.first_row) - run.first_row);
  chunks_.pulse.step(stored.size());
  copy_bytes(target.rows + place * (bytes / piece.rows),
             chunks_.values_of(*piece.source, piece.first_row, target.dtype, stored), bytes,
             {target.streaming, coming});
}

RowReader::Fetched RowReader::decode(const Request& request, const Box& box,
                                     std::span<const std::byte> stored) {
  const Piece& piece = request.piece;
  const Layout& layout = catalog_.layout_of(*piece.source);
  Fetched elements{stored, stored_strides(layout, *piece.source)};
  if (!layout.is_decoded_whole) {
    chunks_.pulse.step(stored.size());
    return elements;
  }
  const Extent wanted = span_of(layout, piece, box, elements.strides);
  elements.bytes = chunks_.decode(*piece.source, number_of(piece, layout), stored)
                       .subspan(wanted.offset, wanted.bytes);
  return elements;
}

void RowReader::deliver(const Piece& piece, const RowTarget& target, const Box& box,
                        const Fetched& elements, const std::byte* coming) {
  const Layout& layout = catalog_.layout_of(*piece.source);
  const std::uint64_t item_bytes = layout.element.values * dtype_size(target.dtype);
  const std::byte* items =
      chunks_.values_of(*piece.source, piece.first_row, target.dtype, elements.bytes);
  if (target.sink != nullptr)
    return feed_sink(*target.sink, piece, layout, box, items, dtype_size(target.dtype));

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
    if (target.row_stride > 0) row_bytes = target.row_stride;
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
  const ChunkEntry entry = chunks_.entry(source, chunk);
  const std::uint64_t band = chunk / layout.tile_count();
  const Box box = layout.chunk_box(source.stored_rows, band, chunk % layout.tile_count());
  const Request request{{&source, band, chunk % layout.tile_count(), box.origin[layout.axis],
                         box.extent[layout.axis]}};
  const std::uint64_t item_bytes = layout.element.bytes;
  const Coordinates dense = strides_of(box.extent, layout.rank);
  std::vector<std::byte> ours(dense[0] * box.extent[0] * item_bytes);
  const Extent extent{source.data_file, entry.address, entry.bytes};
  try {
    chunks_.fetcher->fetch({&extent, 1}, [&](std::size_t, std::span<const std::byte> stored) {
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
  return std::ranges::equal(ours, chunks_.arrays.read(source, box));
}

}  // namespace stoker
