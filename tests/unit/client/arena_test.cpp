#include "client/hosted/arena.hpp"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include <random>

#include "common/shm/parcel.hpp"

namespace stoker {
namespace {

std::uint64_t allocated_bytes_of(int segment) {
  struct stat status{};
  fstat(segment, &status);
  return status.st_blocks * 512;
}

TEST(ArenaTest, OverlappingDepositsEachSeeEveryWriteAndFreeTheirMemory) {
  const auto arena = std::make_shared<Arena>();
  std::vector<std::byte> memory(5 << 20);
  const std::span<std::byte> all(memory);
  const std::vector spans{all, all.subspan(3, 2 << 20), all.last((4 << 20) + 1), all.first(9)};
  std::vector<std::unique_ptr<Deposit>> deposits(spans.size());
  std::vector<bool> is_stale(spans.size(), true);
  std::mt19937 random(1);
  for (int round = 0; round < 120; ++round) {
    const std::size_t which = random() % spans.size();
    const bool is_equal = deposits[which] && deposits[which]->equals(spans[which], true);
    ASSERT_EQ(is_equal, !is_stale[which]) << round;
    if (!is_equal) deposits[which] = std::make_unique<Deposit>(arena, spans[which], true);
    is_stale[which] = false;
    if (round % 3 != 0) continue;
    const std::span<std::byte> target = spans[random() % spans.size()];
    std::byte* written = round % 2 == 0 ? &target.back() : &target[random() % target.size()];
    *written = static_cast<std::byte>(round + 1);
    for (std::size_t other = 0; other < spans.size(); ++other) {
      if (written >= &spans[other].front() && written <= &spans[other].back())
        is_stale[other] = true;
    }
  }
  deposits.clear();
  EXPECT_EQ(allocated_bytes_of(arena->segment()), 0);
}

TEST(ParcelBufferTest, KeepsItsRequestUnderRepliesOfAnySize) {
  const Descriptor ring = create_growing_segment();
  ASSERT_EQ(ftruncate(ring.get(), 2 * ParcelBuffer::kStrideBytes), 0);
  ParcelBuffer consumer(ring.get(), 1);
  ParcelBuffer worker(ring.get(), 1);
  std::vector<std::byte> request(70, std::byte{1});
  consumer.write_request({request, {}});
  for (const std::size_t size : {0, 100'000, 5, 3'000'000}) {
    std::vector<std::byte> array(size, std::byte{2});
    worker.write_reply({request, array});
    EXPECT_THAT(parts_of_parcel(worker.request()),
                testing::ElementsAre(testing::ElementsAreArray(request), testing::IsEmpty()));
    const std::span<std::byte> arrived = parts_of_parcel(consumer.reply()).back();
    EXPECT_TRUE(std::ranges::equal(arrived, array));
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(arrived.data()) % kCacheLineBytes, 0);
  }
  EXPECT_LT(allocated_bytes_of(ring.get()), 3'200'000);
}

}  // namespace
}  // namespace stoker
