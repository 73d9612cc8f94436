#include "common/plan/split.hpp"

#include <gmock/gmock.h>

#include <random>

#include "common/error.hpp"

namespace stoker {
namespace {

std::vector<RowRange> kept_of(const SampleSpec& spec, std::uint64_t total) {
  RowSet::Builder kept;
  Split(spec, {&total, 1}).keep({0, total}, 0, kept);
  std::vector<RowRange> runs;
  for (const RowRange run : std::move(kept).finish()) runs.push_back(run);
  return runs;
}

TEST(Split, CutsAtTheWholeNumberThatAFractionMeans) {
  EXPECT_THAT(kept_of({.split = {{0, 0.29}}}, 100), testing::ElementsAre(RowRange{0, 29}));
  EXPECT_THAT(kept_of({.split = {{0.7, 1}}}, 10), testing::ElementsAre(RowRange{7, 10}));
}

// The definition that stored states rely on, for the ranges [0, 0.25] and [0.5, 1].
bool is_kept(std::uint64_t turn, std::uint64_t total, std::uint64_t seed, std::uint64_t group) {
  const std::uint64_t place = Permutation(total, derive_key({0x5b117, seed, group})).at(turn);
  return place < total / 4 || place >= total / 2;
}

TEST(Split, KeepsTheRowsThatItsShufflePutsInItsRanges) {
  std::mt19937_64 random(4);
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    const SplitBy by = seed % 2 == 0 ? SplitBy::kGroups : SplitBy::kWithinGroups;
    const SampleSpec spec{.split = {{0, 0.25}, {0.5, 1}}, .split_by = by, .split_seed = seed};
    std::vector<std::uint64_t> sizes(1 + random() % (seed < 20 ? 3 : 150));
    std::vector<std::pair<std::uint64_t, std::uint64_t>> runs(200);
    for (auto& [group, rows] : runs) {
      rows = 1 + random() % (random() % 4 == 0 ? 200 : 3);
      group = random() % sizes.size();
      sizes[group] += rows;
    }

    Split split(spec, sizes);
    RowSet::Builder kept;
    std::vector<std::uint64_t> expected;
    std::vector<std::uint64_t> turns(sizes.size());
    for (std::uint64_t row = 0; const auto& [group, rows] : runs) {
      split.keep({row, row + rows}, group, kept);
      for (const std::uint64_t end = row + rows; row < end; ++row) {
        if (by == SplitBy::kGroups ? is_kept(group, sizes.size(), seed, 0)
                                   : is_kept(turns[group]++, sizes[group], seed, group))
          expected.push_back(row);
      }
    }
    const RowSet set = std::move(kept).finish();
    ASSERT_EQ(set.size(), expected.size());
    for (std::size_t index = 0; index < expected.size(); ++index)
      ASSERT_EQ(set.row_at(index), expected[index]);
  }
}

TEST(Split, RefusesRowsThatWereNotCounted) {
  const SampleSpec spec{.split = {{0, 0.5}}, .split_by = SplitBy::kWithinGroups, .split_seed = 1};
  const std::uint64_t size = 10;
  RowSet::Builder kept;
  EXPECT_THROW(Split(spec, {&size, 1}).keep({0, 11}, 0, kept), DataError);
  EXPECT_THROW(Split(spec, {&size, 1}).keep({0, 1}, 1, kept), DataError);
}

}  // namespace
}  // namespace stoker
