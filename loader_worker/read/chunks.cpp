#include "loader_worker/read/chunks.hpp"

#include <fmt/format.h>
#include <algorithm>
#include "common/error.hpp"
#include "common/text.hpp"
#include "loader_worker/codec/corrupt_chunk.hpp"

namespace stoker {
namespace {

bool starts_within(std::span<const std::byte> part, std::span<const std::byte> whole) {
  return std::greater_equal()(part.data(), whole.data()) &&
         std::less()(part.data(), whole.data() + whole.size());
}

}  // namespace

std::span<const std::byte> Chunks::decode(const Source& source, std::uint64_t chunk,
                                          std::span<const std::byte> stored) {
  const Layout& layout = catalog.layout_of(source);
  const ChunkEntry& place = index_[source.start + chunk];
  const auto filters = std::span(layout.filters).first(layout.filter_count);
  const bool is_gzip = std::ranges::count(filters, kDeflateFilter, &Filter::id) > 0;
  pulse.step(layout.chunk_bytes());
  try {
    decoded_ = {};
    const std::span<const std::byte> decoded =
        pulse.during(is_gzip ? Activity::kInflating : Activity::kDecompressing, [&] {
          return decoder_.decode(filters, place.skipped_filters, stored, layout.chunk_bytes());
        });
    if (!starts_within(decoded, stored)) decoded_ = decoded;
    return decoded;
  } catch (const CorruptChunk& error) {
    throw DataError(fmt::format("{} has a corrupt chunk at row {}, byte {}: {}. Restore the file.",
                                catalog.describe(source),
                                format_count(chunk / layout.tile_count() * layout.band_rows()),
                                format_count(place.address), error.what()));
  }
}

const std::byte* Chunks::values_of(const Source& source, std::uint64_t row, DType dtype,
                                   std::span<const std::byte> elements) try {
  const auto values = element_decoder_.decode(catalog.elements_of(source), dtype, elements);
  if (!before_writing) return values.data();
  // What is neither converted nor decoded may lie in a mapping of the file.
  const std::byte* own = values.data();
  if (starts_within(values, elements) && !starts_within(values, std::exchange(decoded_, {}))) {
    const std::span<std::byte> copy = copy_.reserve(values.size());
    std::ranges::copy(values, copy.begin());
    own = copy.data();
  }
  before_writing();
  return own;
} catch (const UnknownCode& code) {
  throw DataError(
      fmt::format("{} has the code {}, which has no name, at or after row {}. Write it again.",
                  catalog.describe(source), code.what(), format_count(row)));
}

Coordinates stored_strides(const Layout& layout, const Source& source) {
  if (layout.route != Route::kContiguous) return strides_of(layout.chunk, layout.rank);
  Coordinates dims;
  std::copy_n(layout.dims.begin(), layout.rank, dims.begin());
  dims[layout.axis] = source.stored_rows;
  return strides_of(dims, layout.rank);
}

std::span<const Pick> picks_within(std::span<const Pick> picks, const Layout& layout,
                                   const Box& box) {
  const std::uint64_t first = box.origin[layout.picked_axis];
  const std::uint64_t end = first + box.extent[layout.picked_axis];
  const auto from = std::ranges::upper_bound(picks, first, {}, &Pick::stored_end);
  return {from, std::ranges::lower_bound(from, picks.end(), end, {}, &Pick::stored)};
}

void copy_picks(std::byte* target, const std::byte* source, std::span<const CopyAxis> axes,
                std::uint64_t item_bytes, std::span<const Pick> picks, const Layout& layout,
                const Box& box) {
  const CopyAxis& along = axes[layout.picked_axis];
  const std::uint64_t origin = box.origin[layout.picked_axis];
  std::array<CopyAxis, kMostAxes + 1> own;
  for (const Pick& pick : picks_within(picks, layout, box)) {
    const std::uint64_t first = std::max(pick.stored, origin);
    std::ranges::copy(axes, own.begin());
    own[layout.picked_axis].count = std::min(pick.stored_end(), origin + along.count) - first;
    strided_copy(target + (pick.place + first - pick.stored) * along.target_stride,
                 source + (first - origin) * along.source_stride, std::span(own).first(axes.size()),
                 item_bytes);
  }
}

}  // namespace stoker
