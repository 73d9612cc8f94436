#include "client/opening/packed_batch.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace stoker {
namespace {

TEST(PackedBatch, ComesBackAsItWas) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::vector<std::int64_t> indices(1 + random() % 40);
    for (std::int64_t row = 0; std::int64_t& index : indices)
      index = row += random() % 9 < 7 ? 1 : 2;
    std::vector<std::vector<std::byte>> fields(random() % 4);
    Batch batch{.indices = indices};
    for (std::vector<std::byte>& field : fields) {
      for (auto runs = random() % 6; runs > 0; --runs)
        field.insert(field.end(), random() % 50, static_cast<std::byte>(random() % 3));
      batch.fields.emplace_back(field);
      if (round % 2 == 0) batch.shapes.emplace_back(random() % 3, round);
    }
    const std::vector<std::uint64_t> packed = pack_batch(batch);
    const Batch again = unpack_batch(std::as_bytes(std::span(packed)));
    ASSERT_TRUE(std::ranges::equal(again.indices, indices));
    ASSERT_TRUE(std::ranges::equal(again.fields, fields, std::ranges::equal));
    ASSERT_EQ(again.shapes, batch.shapes);
  }
}

TEST(PackedBatch, KeepsAnEvenMaskInAFewWords) {
  std::vector<std::int64_t> indices(10'000);
  std::iota(indices.begin(), indices.end(), 500);
  std::vector<std::byte> mask(indices.size(), std::byte{1});
  EXPECT_LT(pack_batch({.indices = indices, .fields = {mask}}).size(), 16);
}

}  // namespace
}  // namespace stoker
