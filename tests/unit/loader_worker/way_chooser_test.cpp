#include "loader_worker/distant/way_chooser.hpp"

#include <gtest/gtest.h>

#include <array>

namespace stoker {
namespace {

// The milliseconds of a minute that are spent on each way, if each gives so many MB/s.
std::array<int, 3> time_on_each_way(std::array<std::uint64_t, 3> rates, bool is_awaited = true) {
  constexpr std::chrono::milliseconds kTick{1};
  WayChooser chooser(Way::kPageCache);
  std::array<int, 3> spent{};
  Instant now;
  for (int tick = 0; tick < 60'000; ++tick) {
    now += kTick;
    const auto way = static_cast<std::size_t>(chooser.way());
    ++spent.at(way);
    chooser.note({chooser.way(), 1000 * rates.at(way), 80 * kTick, now,
                  is_awaited ? kTick : 0 * kTick, true},
                 now);
  }
  return spent;
}

TEST(WayChooser, KeepsThePageCacheUnlessAnotherWayIsClearlyFaster) {
  EXPECT_GT(time_on_each_way({180, 200, 200})[0], 58'000);
  EXPECT_GT(time_on_each_way({6, 200, 30})[1], 58'000);
  EXPECT_GT(time_on_each_way({50, 50, 200})[2], 58'000);
}

TEST(WayChooser, TriesNothingWhileTheStorageKeepsUp) {
  EXPECT_EQ(time_on_each_way({6, 200, 200}, false)[0], 60'000);
}

}  // namespace
}  // namespace stoker
