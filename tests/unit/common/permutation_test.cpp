#include "common/plan/permutation.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <vector>

namespace stoker {
namespace {

std::vector<std::uint64_t> order_of(std::uint64_t size, std::uint64_t key) {
  std::vector<std::uint64_t> order(size);
  Permutation(size, key).fill(0, order);
  return order;
}

// How many standard deviations the counts' chi-squared lies from its mean.
template <typename Counts>
double deviation_from_uniform(const Counts& counts, double cells, double trials) {
  double chi_squared = (cells - static_cast<double>(counts.size())) * trials / cells;
  for (const auto& [cell, count] : counts)
    chi_squared += std::pow(count - trials / cells, 2) * cells / trials;
  return std::abs(chi_squared - (cells - 1)) / std::sqrt(2 * (cells - 1));
}

TEST(Permutation, InvertsToThePositions) {
  for (const std::uint64_t size : {1, 3, 256, 257, 4097}) {
    std::vector<std::uint64_t> values = order_of(size, 7);
    Permutation(size, 7).invert(values);
    for (std::uint64_t position = 0; position < size; ++position)
      ASSERT_EQ(values[position], position) << size;
  }
}

TEST(Permutation, HasEveryValueOnce) {
  for (const std::uint64_t size : {1, 2, 3, 255, 256, 257, 1000, 4097}) {
    std::vector<std::uint64_t> order = order_of(size, size);
    std::vector<std::uint64_t> expected(size);
    std::iota(expected.begin(), expected.end(), 0);
    std::ranges::sort(order);
    EXPECT_EQ(order, expected);
  }
}

TEST(Permutation, FillsAnyPartAsItGivesSingleValues) {
  const Permutation permutation(10'000'000'000, 3);
  std::vector<std::uint64_t> part(1500);
  permutation.fill(9'999'998'500, part);
  for (std::size_t i = 0; i < part.size(); ++i)
    ASSERT_EQ(part[i], permutation.at(9'999'998'500 + i));
}

TEST(Permutation, ReachesAllOrdersOfAFewValuesEvenly) {
  constexpr int kTrials = 24'000;
  std::map<std::vector<std::uint64_t>, int> counts;
  for (std::uint64_t pass = 0; pass < kTrials; ++pass) ++counts[order_of(5, derive_key({0, pass}))];
  EXPECT_LT(deviation_from_uniform(counts, 120, kTrials), 4);
}

TEST(Permutation, PutsUnrelatedValuesSideBySide) {
  for (const std::uint64_t size : {256, 60'000, 1 << 20}) {
    constexpr int kTrials = 100'000;
    std::map<std::uint64_t, int> counts;
    for (std::uint64_t key = 0; key < kTrials; ++key) {
      const Permutation permutation(size, key);
      const std::uint64_t gap = (permutation.at(1) + size - permutation.at(0)) % size - 1;
      ++counts[gap * 255 / (size - 1)];
    }
    EXPECT_LT(deviation_from_uniform(counts, 255, kTrials), 4) << size;
  }
}

TEST(Permutation, KeysDependOnTheOrderOfTheirParts) {
  EXPECT_NE(order_of(100, derive_key({0, 1})), order_of(100, derive_key({1, 0})));
}

// Stored states depend on these.
TEST(Permutation, KeepsTheOrdersOfVersion1) {
  EXPECT_THAT(order_of(8, derive_key({0, 0, 0})), testing::ElementsAre(2, 5, 3, 4, 6, 1, 7, 0));
  EXPECT_EQ(Permutation(10'000'000'000, 1).at(12345), 9635881266);
}

}  // namespace
}  // namespace stoker
