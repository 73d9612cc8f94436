#include "common/plan/labels.hpp"

#include <gmock/gmock.h>

#include <map>
#include <random>

namespace stoker {
namespace {

TEST(LabelTable, NumbersLabelsAsTheyFirstComeAndCountsThem) {
  std::mt19937_64 random(6);
  LabelTable table;
  std::map<std::uint64_t, std::uint32_t> numbers;
  std::vector<std::uint64_t> sizes;
  for (int step = 0; step < 20'000; ++step) {
    const std::uint64_t label = random() % 3000 << (step % 2 == 0 ? 0 : 52);
    const auto [known, is_new] = numbers.try_emplace(label, numbers.size());
    if (is_new) sizes.push_back(0);
    sizes[known->second] += 2;
    ASSERT_EQ(table.count(label, 2), known->second);
  }
  EXPECT_THAT(table.sizes(), testing::ElementsAreArray(sizes));
  for (const auto& [label, number] : numbers) ASSERT_EQ(table.number_of(label), number);
  EXPECT_GE(table.number_of(3000), sizes.size());
}

}  // namespace
}  // namespace stoker
