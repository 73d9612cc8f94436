// Cuts a request for rows into pieces, each of which is one read and one decode.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "common/plan/sample_order.hpp"
#include "loader_worker/array/catalog.hpp"

namespace stoker {

// Rows of one chunk.
struct Piece {
  const Source* source = nullptr;
  std::uint64_t band = 0;
  std::uint64_t tile = 0;
  // From the first wanted row to the last, counted within the source's array.
  std::uint64_t first_row = 0;
  std::uint64_t rows = 0;
  std::span<const RowRun> runs;  // those that want any of them
};

// One of several workers' parts of a request whose runs lie end to end.
struct Share {
  std::uint32_t part = 0;
  std::uint32_t parts = 1;
};

// Neighbouring runs in one chunk make one piece, and each piece belongs to exactly one share, so no
// chunk is decoded twice.
void for_each_piece(const Catalog& catalog, std::size_t field, std::span<const RowRun> runs,
                    Share share, const std::function<void(const Piece&)>& visit);

}  // namespace stoker
