#include "client/running/wake_pacer.hpp"

#include <gmock/gmock.h>

namespace stoker {
namespace {

using namespace std::chrono_literals;

// After `batches` have come in `elapsed`.
Seconds nap_after(std::uint64_t batches, Clock::duration elapsed, std::size_t posted) {
  WakePacer pacer;
  const Instant start = Instant{} + 1h;
  EXPECT_EQ(pacer.nap_before(100, posted, start), Seconds{});
  return pacer.nap_before(100 + batches, posted, start + elapsed);
}

TEST(WakePacer, SleepsThroughHalfOfThePostedBatchesButNeverLong) {
  EXPECT_DOUBLE_EQ(nap_after(10, 200us, 32).count(), 320e-6);
  EXPECT_DOUBLE_EQ(nap_after(10, 1000us, 32).count(), 500e-6);
}

TEST(WakePacer, WakesAtOnceForSlowBatchesAShortRingOrTheSameBatch) {
  EXPECT_EQ(nap_after(10, 10ms, 32), Seconds{});
  EXPECT_EQ(nap_after(10, 200us, 4), Seconds{});
  EXPECT_EQ(nap_after(0, 200us, 32), Seconds{});
}

}  // namespace
}  // namespace stoker
