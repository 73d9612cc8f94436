#include "loader_worker/read/piece.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <random>
#include <tuple>

namespace stoker {
namespace {

Layout chunked(std::uint64_t rows, std::uint64_t columns, bool is_filtered) {
  return {.route = Route::kChunked,
          .rank = 2,
          .dims = {0, 12},
          .chunk = {rows, columns},
          .is_decoded_whole = is_filtered};
}

Catalog catalog_of(const std::vector<std::pair<std::uint64_t, Layout>>& sources) {
  CatalogWriter writer;
  writer.begin_field();
  for (const auto& [rows, layout] : sources)
    writer.add_source(
        {.rows = rows, .stored_rows = rows, .recipe = writer.number_of(Recipe{layout})}, "x");
  const Descriptor segment = create_growing_segment();
  writer.write(segment.get());
  return Catalog(segment.get());
}

// How often each cell of the target is written, by all the shares together.
std::vector<int> writes_of(const Catalog& catalog, const std::vector<RowRun>& runs,
                           std::uint32_t parts) {
  std::vector<int> writes(runs.back().end_place() * 12);
  for (std::uint32_t part = 0; part < parts; ++part) {
    for_each_piece(catalog, 0, runs, {part, parts}, [&](const Piece& piece) {
      const Box box =
          catalog.layout_of(*piece.source).chunk_box(piece.source->rows, piece.band, piece.tile);
      const std::uint64_t first = piece.source->first_row + piece.first_row;
      for (const RowRun& run : piece.runs) {
        for (std::uint64_t row = std::max(first, run.first_row);
             row < std::min(first + piece.rows, run.end_row()); ++row) {
          for (std::uint64_t column = 0; column < box.extent[1]; ++column) {
            ++writes.at((run.place + row - run.first_row) * 12 + box.origin[1] + column);
          }
        }
      }
    });
  }
  return writes;
}

TEST(Pieces, CoverEveryWantedValueOnceHoweverTheyAreShared) {
  std::mt19937_64 random(2);
  for (int trial = 0; trial < 1000; ++trial) {
    std::vector<std::pair<std::uint64_t, Layout>> sources(1 + random() % 3);
    std::uint64_t rows = 0;
    for (auto& source : sources) {
      source = {1 + random() % 60, chunked(1 + random() % 40, 1 + random() % 12, random() % 3 > 0)};
      rows += source.first;
    }
    std::vector<RowRun> runs(1 + random() % 6);
    std::uint64_t place = 0;
    for (RowRun& run : runs) {
      run.first_row = random() % rows;
      run.rows = 1 + random() % (trial % 2 == 0 ? rows - run.first_row : 1);
      run.place = std::exchange(place, place + run.rows);
    }
    ASSERT_THAT(writes_of(catalog_of(sources), runs, 1 + random() % 20), testing::Each(1)) << trial;
  }
}

TEST(Pieces, ShareOutTheTilesOfOneTallBandAndDecodeEachOnce) {
  const Catalog catalog = catalog_of({{1000, chunked(1000, 1, true)}});
  const std::vector<RowRun> runs{{0, 400, 0}, {600, 100, 400}};
  std::vector<std::uint64_t> tiles;
  for (std::uint32_t part = 0; part < 4; ++part) {
    for_each_piece(catalog, 0, runs, {part, 4},
                   [&](const Piece& piece) { tiles.push_back(piece.tile); });
    EXPECT_EQ(tiles.size(), 3 * (part + 1));
  }
  EXPECT_THAT(tiles, testing::ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11));
}

}  // namespace
}  // namespace stoker
