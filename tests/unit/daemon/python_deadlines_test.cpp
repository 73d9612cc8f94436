#include "daemon/streams/python_deadlines.hpp"

#include <gmock/gmock.h>

namespace stoker {
namespace {

using namespace std::chrono_literals;

constexpr PythonDeadlines::Situation kKnownCode{.has_timed_a_sample = true};

// Seconds until a first sample that takes `needed` is made or given up on, and which.
std::pair<double, bool> outcome_of_sample(Seconds needed, Timeouts timeouts) {
  constexpr Seconds kStep = 50ms;
  const PythonDeadlines deadlines(timeouts);
  StallClock stall;
  std::uint32_t hangs = 0;
  Seconds silence{};
  for (Seconds total{};; total += kStep) {
    silence += kStep;
    if (silence >= needed) return {total.count(), true};
    if (const auto allowed = deadlines.deadline({.hangs = hangs}, stall);
        allowed && silence > *allowed) {
      ++hangs;
      silence = {};
    }
    stall.advance(kStep, {.restarts = hangs});
    if (deadlines.is_time_to_give_up(stall)) return {total.count(), false};
  }
}

TEST(PythonDeadlinesTest, FollowTheSlowestRecentSample) {
  PythonDeadlines deadlines({});
  EXPECT_EQ(deadlines.deadline({}, {}), 10s);
  EXPECT_EQ(deadlines.deadline(kKnownCode, {}), 2s);
  deadlines.learn(20s, /*was_preparing=*/true);
  EXPECT_EQ(deadlines.deadline(kKnownCode, {}), 2s);
  EXPECT_EQ(deadlines.deadline({.is_preparing = true}, {}), 80s);
  deadlines.learn(3s, false);
  EXPECT_EQ(deadlines.deadline(kKnownCode, {}), 12s);
  deadlines.age(600s);
  EXPECT_EQ(deadlines.deadline({.has_timed_a_sample = true, .hangs = 2}, {}), 24s);
}

TEST(PythonDeadlinesTest, LetAnySampleFinishThatTakesLessThanGiveUpAfter) {
  for (const Seconds limit : {1s, 5s, 30s, 44s, 120s, 1000s}) {
    for (const double share : {0.01, 0.3, 0.6, 0.9})
      EXPECT_TRUE(outcome_of_sample(share * limit, {.give_up_after = limit}).second);
    const auto [seconds, is_made] = outcome_of_sample(1e6s, {.give_up_after = limit});
    EXPECT_FALSE(is_made);
    EXPECT_LT(seconds, 2 * limit.count());
  }
}

TEST(PythonDeadlinesTest, KillAnIteratorOnlyWhenTold) {
  EXPECT_FALSE(PythonDeadlines({}).deadline({.is_unrepeatable = true}, {}));
  EXPECT_EQ(PythonDeadlines({.hang = 1s}).deadline({.is_unrepeatable = true}, {}), 1s);
  EXPECT_EQ(PythonDeadlines({.hang = 1s}).deadline({.is_preparing = true}, {}), 10s);
  EXPECT_NEAR(outcome_of_sample(1e6s, {.hang = 1s, .give_up_after = 20s}).first, 20, 0.2);
}

}  // namespace
}  // namespace stoker
