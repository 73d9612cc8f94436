#include "common/row_set.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "common/error.hpp"
#include "common/spec/listed_rows.hpp"

namespace stoker {
namespace {

using Rows = std::vector<std::uint64_t>;

// Stretches of short and long runs and gaps, so that every kind of piece meets every other.
Rows random_rows(std::mt19937_64& random, std::uint64_t stride = 1) {
  Rows rows;
  std::uint64_t row = random() % 2 == 0 ? 0 : random() >> 20;
  for (std::uint64_t stretch = random() % 6; stretch > 0; --stretch) {
    const std::uint64_t longest_run = 1 << (random() % 10);
    const std::uint64_t longest_gap = 1 << (random() % 10);
    for (std::uint64_t run = random() % (1 + 2000 / longest_run); run > 0; --run) {
      for (std::uint64_t left = 1 + random() % longest_run; left > 0; --left, row += stride)
        rows.push_back(row);
      row += 1 + random() % longest_gap;
    }
  }
  return rows;
}

RowSet set_of(const Rows& rows, std::uint64_t stride = 1) {
  RowSet::Builder builder(stride);
  for (const std::uint64_t row : rows) builder.add(row);
  return std::move(builder).finish();
}

std::vector<RowRange> runs_of(std::span<const std::uint64_t> rows, std::uint64_t stride = 1) {
  std::vector<RowRange> runs;
  for (const std::uint64_t row : rows) {
    if (runs.empty() || runs.back().end != row) runs.push_back({row, row});
    runs.back().end += stride;
  }
  return runs;
}

std::vector<RowRange> runs_from(RowSet::Iterator run) {
  std::vector<RowRange> runs;
  for (; run != RowSet::end(); ++run) runs.push_back(*run);
  return runs;
}

TEST(RowSet, AnswersAsASortedListDoesOnceItIsWritten) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const std::uint64_t stride = trial % 4 == 0 ? 3 : 1;
    const Rows rows = random_rows(random, stride);
    const RowSet built = set_of(rows, stride);
    std::vector<std::byte> bytes(built.bytes());
    built.write_to(bytes);
    const RowSet set(bytes);

    ASSERT_EQ(set.size(), rows.size());
    ASSERT_EQ(runs_from(set.begin()), runs_of(rows, stride));
    Rows found(rows.size());
    std::iota(found.begin(), found.end(), 0);
    set.replace_by_rows(found);
    ASSERT_EQ(found, rows);
    for (const std::uint64_t row : rows) {
      const std::uint64_t near = row + random() % 300;
      ASSERT_EQ(set.count_before(near), std::ranges::lower_bound(rows, near) - rows.begin());
    }
    const std::size_t start = random() % (rows.size() + 1);
    ASSERT_EQ(runs_from(set.from_index(start)), runs_of(std::span(rows).subspan(start), stride));
  }
}

TEST(RowSet, TakesAboutABitARowOr24BytesARun) {
  std::mt19937_64 random(2);
  for (int trial = 0; trial < 200; ++trial) {
    const Rows rows = random_rows(random);
    if (rows.empty()) continue;
    const std::uint64_t span = rows.back() - rows.front();
    EXPECT_LE(set_of(rows).bytes(), 80 + std::min(span * 14 / 80, 24 * runs_of(rows).size()));
  }
}

TEST(RowSet, OverlapsAnotherOnlyWithinTheParts) {
  const RowSet odd = set_of({1, 3, 5, 7});
  const RowSet even = set_of({100, 102, 104, 107});
  EXPECT_FALSE(overlap_within(odd, {0, 7}, even, {100, 107}));
  EXPECT_TRUE(overlap_within(odd, {0, 8}, even, {100, 108}));
  EXPECT_TRUE(overlap_within(odd, {1, 2}, even, {102, 103}));
  EXPECT_FALSE(overlap_within(odd, {8, 20}, even, {100, 112}));
  EXPECT_TRUE(overlap_within(RowSet({0, 50}), {20, 30}, even, {95, 105}));
}

ListedRows listed(const Rows& rows, std::uint64_t memory_bytes = 1 << 30) {
  const auto block = [&](std::size_t index) {
    return std::span(rows).subspan(index * 100,
                                   std::min<std::size_t>(100, rows.size() - index * 100));
  };
  return list_rows({(rows.size() + 99) / 100, block}, "rows", memory_bytes);
}

TEST(ListedRows, MayComeInAnyOrderButOnlyOnce) {
  std::mt19937_64 random(3);
  for (int trial = 0; trial < 50; ++trial) {
    const Rows rows = random_rows(random);
    if (rows.size() < 20) continue;
    Rows shuffled = rows;
    std::ranges::shuffle(shuffled, random);
    const ListedRows list = listed(shuffled);
    EXPECT_EQ(runs_from(list.rows.begin()), runs_of(rows));
    EXPECT_FALSE(list.was_sorted);
    EXPECT_TRUE(listed(rows).was_sorted);
    shuffled.push_back(rows[random() % rows.size()]);
    EXPECT_THROW(listed(shuffled), SpecError);
  }
}

TEST(ListedRows, AreRefusedBeyondTheirShareOfMemory) {
  Rows far_apart;
  for (std::uint64_t row = 0; row < 10'000; ++row) far_apart.push_back(row * 1000);
  EXPECT_EQ(listed(far_apart, 1'000'000).rows.size(), far_apart.size());
  EXPECT_THROW(listed(far_apart, 500'000), SpecError);
}

}  // namespace
}  // namespace stoker
