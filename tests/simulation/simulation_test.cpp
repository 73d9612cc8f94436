// STOKER_SCHEDULES sets how many seeds are tried.
#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>

#include "tests/simulation/world.hpp"

namespace stoker {
namespace {

// A broken rule shows as a wrong batch, or as the board's own alarm.
void run_until_noticed(Breach breach) {
  for (std::uint64_t seed = 0; seed < 2000; ++seed) {
    const Outcome outcome = simulate(seed, breach);
    if (outcome.violation.empty()) continue;
    std::cerr << outcome.violation << '\n';
    std::abort();
  }
}

TEST(Simulation, EveryBatchComesAndIsRightWhoeverDiesWhere) {
  const char* setting = std::getenv("STOKER_SCHEDULES");
  const std::uint64_t schedules = setting == nullptr ? 2000 : std::stoull(setting);
  std::uint64_t restarts = 0;
  std::uint64_t lost_daemons = 0;
  for (std::uint64_t seed = 0; seed < schedules; ++seed) {
    const Outcome outcome = simulate(seed);
    ASSERT_EQ(outcome.violation, "") << "with seed " << seed;
    restarts += outcome.restarts;
    lost_daemons += outcome.daemons - 1;
  }
  EXPECT_GT(restarts, schedules);
  EXPECT_GT(lost_daemons, schedules / 10);
}

TEST(Simulation, ASeedRepeatsItsRun) {
  EXPECT_EQ(simulate(7).turns, simulate(7).turns);
  EXPECT_NE(simulate(7).turns, simulate(8).turns);
}

TEST(SimulationDeathTest, NoticesADaemonThatSkipsTheFence) {
  EXPECT_DEATH(run_until_noticed(Breach::kDaemonSkipsFence), "is wrong|only from a dead worker");
}

TEST(SimulationDeathTest, NoticesAConsumerThatSkipsTheFence) {
  EXPECT_DEATH(run_until_noticed(Breach::kConsumerSkipsFence), "is wrong");
}

TEST(SimulationDeathTest, NoticesAWorkerThatPublishesEarly) {
  EXPECT_DEATH(run_until_noticed(Breach::kWorkerFinishesEarly), "is wrong");
}

}  // namespace
}  // namespace stoker
