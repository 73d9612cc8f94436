#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "loader_worker/codec/filters.hpp"
#include "loader_worker/steps/gather.hpp"
#include "loader_worker/values/half_floats.hpp"
#include "loader_worker/values/streaming_copy.hpp"
#include "loader_worker/values/strided_copy.hpp"

namespace stoker {
namespace {

std::vector<std::byte> counting_bytes(std::size_t count) {
  std::vector<std::byte> bytes(count);
  for (std::size_t i = 0; i < count; ++i) bytes[i] = static_cast<std::byte>(1 + i % 251);
  return bytes;
}

TEST(StreamingCopy, CopiesExactlyItsBytesAtAnyAlignment) {
  const std::vector<std::byte> source = counting_bytes(20000);
  for (const CopyHints hints : {CopyHints{true}, {true, source.data()}, {false, source.data()}}) {
    for (std::size_t start = 0; start < 70; ++start) {
      for (const std::size_t size : {0, 1, 511, 512, 577, 2900, 19000}) {
        std::vector<std::byte> target(size + 200);
        std::vector<std::byte> expected(size + 200);
        copy_bytes(target.data() + start, source.data() + 3, size, hints);
        finish_streaming_copies();
        std::memcpy(expected.data() + start, source.data() + 3, size);
        ASSERT_EQ(target, expected) << start << ", " << size;
      }
    }
  }
}

TEST(StridedCopy, FillsOneChannelAndLeavesTheOthers) {
  for (std::uint64_t bytes = 1; bytes <= 9; ++bytes) {
    for (std::uint64_t stride = bytes; stride <= 36; stride += bytes) {
      for (const std::uint64_t count : {1, 7, 8, 13, 32, 45}) {
        std::array<CopyAxis, 3> axes{{{2, 11 * count * bytes, 12 * (count + 1) * stride},
                                      {11, count * bytes, (count + 1) * stride},
                                      {count, bytes, stride}}};
        const std::vector<std::byte> source = counting_bytes(2 * axes[0].source_stride);
        std::vector<std::byte> expected(2 * axes[0].target_stride, std::byte{255});
        std::vector<std::byte> target = expected;
        for (std::uint64_t item = 0; item < 22 * count; ++item) {
          const std::uint64_t row = item / count + item / count / 11;
          std::memcpy(&expected[(row * (count + 1) + item % count) * stride], &source[item * bytes],
                      bytes);
        }
        strided_copy(target.data(), source.data(), axes, bytes);
        ASSERT_EQ(target, expected) << bytes << ", " << stride << ", " << count;
      }
    }
  }
}

TEST(Gather, CopiesItemsOfAnySizeAndNothingBeyond) {
  const std::vector<std::uint64_t> places{5, 0, 6, 6, 2};
  for (std::uint64_t bytes = 1; bytes < 700; ++bytes) {
    const std::vector<std::byte> rows = counting_bytes(7 * bytes);
    std::vector<std::byte> target((places.size() + 1) * bytes);
    std::vector<std::byte> expected(target.size());
    gather_items({rows.data(), bytes, bytes, bytes % 2 == 0}, places, target.data());
    finish_streaming_copies();
    for (std::size_t index = 0; index < places.size(); ++index)
      std::memcpy(&expected[index * bytes], &rows[places[index] * bytes], bytes);
    ASSERT_EQ(target, expected) << bytes;
  }
}

TEST(HalfFloats, GiveTheBitsOfACastAtEveryValueAndAroundEveryTie) {
  const auto cast = [](std::uint16_t bits) {
    return static_cast<double>(std::bit_cast<_Float16>(bits));
  };
  for (std::uint32_t bits = 0; bits <= 0xffff; ++bits) {
    const double value = cast(bits);
    ASSERT_EQ(std::bit_cast<std::uint64_t>(value_of_half(bits)),
              std::bit_cast<std::uint64_t>(value));
    const double tie = (value + cast(bits + 1)) / 2;
    for (const double near :
         {value, tie, std::nextafter(tie, 0), std::nextafter(tie, 2 * tie), value / 1e9}) {
      if (std::isfinite(near) && std::abs(near) >= 65520) continue;
      ASSERT_EQ(half_bits_of(near), std::bit_cast<std::uint16_t>(static_cast<_Float16>(near)))
          << near;
    }
  }
}

TEST(ChunkDecoder, UnshufflesAnyWidthAndLeavesTheRemainder) {
  const std::vector<std::byte> plain = counting_bytes(1003);
  for (const std::uint32_t width : {1, 2, 3, 4, 8, 12}) {
    std::vector<std::byte> shuffled = plain;
    const std::size_t count = plain.size() / width;
    for (std::size_t i = 0; i < count * width; ++i)
      shuffled[i % width * count + i / width] = plain[i];
    const Filter filter{kShuffleFilter, width};
    ChunkDecoder decoder;
    EXPECT_TRUE(std::ranges::equal(decoder.decode({&filter, 1}, 0, shuffled, plain.size()), plain))
        << width;
  }
}

TEST(ChunkDecoder, RefusesAChunkOfTheWrongSize) {
  const Filter filter{kDeflateFilter};
  EXPECT_THROW(ChunkDecoder().decode({&filter, 1}, 1, counting_bytes(9), 10), CorruptChunk);
  EXPECT_THROW(ChunkDecoder().decode({&filter, 1}, 0, counting_bytes(10), 10), CorruptChunk);
}

}  // namespace
}  // namespace stoker
