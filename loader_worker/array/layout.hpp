#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "common/arithmetic.hpp"
#include "common/spec/dtype.hpp"
#include "loader_worker/codec/filters.hpp"
#include "loader_worker/values/elements.hpp"

namespace stoker {

inline constexpr std::size_t kMostAxes =
    33;  // HDF5's limit, and the axis of a dataset that is one row
inline constexpr std::size_t kMostFilters = 8;

using Coordinates = std::array<std::uint64_t, kMostAxes>;

enum class Route : std::uint8_t {
  kContiguous,  // at an address that arithmetic gives
  kChunked,     // at addresses that the index gives
  kLibrary,     // the format's slow way
};

// In what form the slow way gives elements.
enum class Reading : std::uint8_t {
  kStored,
  kNumbers,  // only those, in the machine's formats
  kText,     // only strings
};

// Part of a dataset.
struct Box {
  Coordinates origin;
  Coordinates extent;
};

// How a dataset is stored, apart from how many rows it has and where. It is plain data, for the
// catalog. Every dataset is read as a grid of chunks, real or nominal: a band is the chunks that
// share rows, and a tile is a chunk's place within its band.
struct Layout {
  Route route = Route::kLibrary;
  ElementFormat element;
  Reading reading = Reading::kStored;
  bool is_one_row = false;       // the first axis is not in the file
  bool is_column_major = false;  // a row has its axes in the opposite order
  bool refuses_unwritten = false;
  std::uint32_t rank = 0;
  std::uint32_t axis = 0;                  // of samples
  std::optional<std::uint32_t> part_axis;  // rows run on from one of its indices to the next
  Coordinates dims{};                      // 0 at `axis`
  Coordinates chunk{};
  // Unless `picked` is 0, a row has only so many places along this axis: see Pick.
  std::uint32_t picked_axis = 0;
  std::uint64_t picked = 0;
  bool is_decoded_whole = false;  // no part of a chunk can be had without the rest
  bool stores_edge_chunks_unfiltered = false;
  std::uint32_t filter_count = 0;  // of those that we undo
  std::array<Filter, kMostFilters> filters{};

  auto operator<=>(const Layout&) const = default;

  std::uint64_t row_extent(std::uint32_t along) const {
    return picked > 0 && along == picked_axis ? picked : dims[along];
  }
  bool is_row_axis(std::uint32_t along) const { return along != axis && along != part_axis; }
  std::uint64_t part_count() const { return part_axis ? dims[*part_axis] : 1; }
  Shape row_shape() const;
  std::uint64_t band_rows() const { return chunk[axis]; }
  std::uint64_t tile_count() const;
  std::uint64_t chunk_count(std::uint64_t rows) const;
  std::uint64_t chunk_bytes() const;
  // Clipped to a dataset of `rows`.
  Box chunk_box(std::uint64_t rows, std::uint64_t band, std::uint64_t tile) const;

  // Whether any rows of a chunk can be read without the others.
  bool has_separable_rows() const;
  // The fewest rows worth reading together.
  std::uint64_t efficient_rows() const;
  std::uint64_t row_cost_bytes() const;
  // The most bytes that the reader takes in at once.
  std::uint64_t piece_bytes() const;
};

// Separable rows are read at most this much at a time, unless one row of a chunk is larger.
inline constexpr std::uint64_t kPieceBytes = 512 * kKiB;

// A chunk shape for a dataset that has none: each chunk is one run of its bytes.
Coordinates nominal_chunk(std::span<const std::uint64_t> dims, std::uint32_t axis,
                          std::uint64_t element_bytes);

// Strides, in elements, of a C array of that shape.
Coordinates strides_of(const Coordinates& shape, std::uint32_t rank);

}  // namespace stoker
