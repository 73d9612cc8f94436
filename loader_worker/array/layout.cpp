#include "loader_worker/array/layout.hpp"

#include <algorithm>

#include "common/arithmetic.hpp"
#include "common/plan/survey.hpp"

namespace stoker {

Shape Layout::row_shape() const {
  Shape shape;
  for (std::uint32_t i = 0; i < rank; ++i) {
    if (is_row_axis(i)) shape.push_back(row_extent(i));
  }
  if (is_column_major) std::ranges::reverse(shape);
  return shape;
}

std::uint64_t Layout::tile_count() const {
  std::uint64_t tiles = 1;
  for (std::uint32_t i = 0; i < rank; ++i) {
    if (i != axis) tiles = saturating_product(tiles, divide_up(dims[i], chunk[i]));
  }
  return tiles;
}

std::uint64_t Layout::chunk_count(std::uint64_t rows) const {
  return saturating_product(divide_up(rows, band_rows()), tile_count());
}

std::uint64_t Layout::chunk_bytes() const {
  std::uint64_t bytes = element.bytes;
  for (std::uint32_t i = 0; i < rank; ++i) bytes = saturating_product(bytes, chunk[i]);
  return bytes;
}

Box Layout::chunk_box(std::uint64_t rows, std::uint64_t band, std::uint64_t tile) const {
  Box box;
  for (std::uint32_t i = rank; i-- > 0;) {
    std::uint64_t place = i == axis ? band : 0;
    if (i != axis && tile > 0) {
      const std::uint64_t tiles_along = divide_up(dims[i], chunk[i]);
      place = tile % tiles_along;
      tile /= tiles_along;
    }
    box.origin[i] = place * chunk[i];
    box.extent[i] = std::min(chunk[i], (i == axis ? rows : dims[i]) - box.origin[i]);
  }
  return box;
}

bool Layout::has_separable_rows() const {
  return !is_decoded_whole && std::all_of(chunk.begin(), chunk.begin() + axis,
                                          [](std::uint64_t extent) { return extent == 1; });
}

std::uint64_t Layout::efficient_rows() const {
  if (!has_separable_rows()) return band_rows();
  if (tile_count() <= 1) return 1;
  return std::min(band_rows(), divide_up(kSmallestReadBytes, chunk_bytes() / band_rows()));
}

std::uint64_t Layout::row_cost_bytes() const {
  // A call of H5Dread takes about as long as reading this much.
  constexpr std::uint64_t kLibraryCallBytes = 32 * kKiB;
  const std::uint64_t bytes = has_separable_rows() ? chunk_bytes() / band_rows() : chunk_bytes();
  return saturating_product(
      tile_count(),
      std::max(bytes, route == Route::kLibrary ? kLibraryCallBytes : kSmallestReadBytes));
}

std::uint64_t Layout::piece_bytes() const {
  return has_separable_rows() ? std::max(kPieceBytes, chunk_bytes() / band_rows()) : chunk_bytes();
}

Coordinates nominal_chunk(std::span<const std::uint64_t> dims, std::uint32_t axis,
                          std::uint64_t element_bytes) {
  Coordinates chunk{};
  const std::uint64_t most = std::max<std::uint64_t>(1, kPieceBytes / element_bytes);
  std::uint64_t room = most;
  for (std::size_t i = dims.size(); i-- > 0;) {
    // The rows may overhang, so that files of different lengths share one layout.
    chunk[i] = i == 0 && axis == 0 ? room : std::clamp<std::uint64_t>(dims[i], 1, room);
    room = chunk[i] < dims[i] ? 1 : room / chunk[i];
    // Rows that are not the first axis can be read apart only within one place on the earlier ones.
    if (i == axis && most / room * element_bytes >= kSmallestReadBytes) room = 1;
  }
  return chunk;
}

Coordinates strides_of(const Coordinates& shape, std::uint32_t rank) {
  Coordinates strides;
  std::uint64_t stride = 1;
  for (std::uint32_t i = rank; i-- > 0; stride *= shape[i]) strides[i] = stride;
  return strides;
}

}  // namespace stoker
