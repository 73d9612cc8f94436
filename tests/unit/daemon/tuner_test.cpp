#include "daemon/streams/tuner.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <utility>

namespace stoker {
namespace {

// Rates are in batches a second.
struct PretendStream {
  double consumer_rate = 1e9;
  double worker_rate = 100;
  double disk_rate = 1e9;
  Activity work = Activity::kInflating;
  double asleep_share = 0;
  DistantUse distant;

  TimeUse half_second_with(std::uint32_t workers) const {
    const double rate = std::min({consumer_rate, workers * worker_rate, disk_rate});
    const double busy = rate < consumer_rate ? workers : rate / worker_rate;
    TimeUse use{.elapsed = Seconds(0.5),
                .consumer_waiting = Seconds(0.5 * (1 - rate / consumer_rate))};
    use.workers.at(static_cast<std::size_t>(work)) = Seconds(0.5 * busy);
    use.python_asleep = Seconds(0.5 * busy * asleep_share);
    use.distant = distant;
    use.batches = use.samples = static_cast<std::uint64_t>(rate / 2);
    return use;
  }
};

class TunerTest : public testing::Test {
 protected:
  // The number of workers that it had for longest.
  std::uint32_t run(const PretendStream& stream, int seconds) {
    std::map<std::uint32_t, int> time_with;
    for (int half = 0; half < 2 * seconds; ++half) {
      ++time_with[now_.workers];
      window_ += stream.half_second_with(now_.workers);
      if (!tuner_.is_window_full(window_)) continue;
      const Tuning next = tuner_.review(std::exchange(window_, {}), now_, limits_);
      changes_ += next.workers != now_.workers ? 1 : 0;
      now_ = next;
    }
    return std::ranges::max_element(time_with, {}, [](const auto& item) { return item.second; })
        ->first;
  }

  Tuner tuner_;
  TuningLimits limits_{.start = {4, 8}, .most = {32, 64}, .cores = 16};
  Tuning now_ = limits_.start;
  TimeUse window_;
  int changes_ = 0;
};

TEST_F(TunerTest, PythonGetsEveryCoreAndMoreWorkersOnlyIfItSleeps) {
  EXPECT_EQ(run({.work = Activity::kPython}, 30), limits_.cores);
  EXPECT_EQ(run({.work = Activity::kPython, .asleep_share = 0.5}, 30), limits_.most.workers);
}

TEST_F(TunerTest, ASlowConsumerGetsOneWorkerAndItsWorkersBackWhenItSpeedsUp) {
  run({.consumer_rate = 10}, 2);
  EXPECT_EQ(now_.workers, 1);
  run({}, 1);
  EXPECT_GE(now_.workers, 4);
}

TEST_F(TunerTest, DecodingGrowsToTheCoresAndNoFurther) {
  EXPECT_EQ(run({}, 60), 16);
  EXPECT_EQ(now_, (Tuning{16, 32}));
}

TEST_F(TunerTest, ItStopsOnceTheConsumerNoLongerWaits) {
  EXPECT_EQ(run({.consumer_rate = 800}, 60), 9);
}

TEST_F(TunerTest, ADiskThatIsSlowToAnswerGetsMoreWorkersThanCores) {
  EXPECT_EQ(run({.work = Activity::kReading}, 60), 32);
}

TEST_F(TunerTest, WorkersThatDoNotHelpAreTakenBackAndTriedEverLessOften) {
  EXPECT_EQ(run({.disk_rate = 550, .work = Activity::kReading}, 600), 6);
  EXPECT_LT(changes_, 20);
}

TEST_F(TunerTest, ALinkGetsMoreWorkersUnlessItsReadsQueue) {
  const auto link_with = [](Seconds read) {
    return PretendStream{.work = Activity::kReading,
                         .distant = {.reads = 1, .reading = read, .latency = Seconds(0.03)}};
  };
  run(link_with(Seconds(0.1)), 60);
  EXPECT_EQ(changes_, 0);
  EXPECT_EQ(run(link_with(Seconds(0.03)), 60), 32);
}

TEST_F(TunerTest, BurstsOfLoadingDoNotMakeItShrinkAgainAndAgain) {
  limits_.cores = 4;
  for (int pool = 0; pool < 50; ++pool) {
    run({.consumer_rate = 10}, 10);
    run({.consumer_rate = 350}, 2);
  }
  EXPECT_LE(changes_, 4);
  EXPECT_EQ(now_.workers, 4);
}

TEST_F(TunerTest, PrefetchGrowsIfBothSidesWaitAndFallsBackAfterwards) {
  const TimeUse both_wait{.elapsed = Seconds(1), .consumer_waiting = Seconds(0.3), .batches = 100};
  for (int window = 0; window < 5; ++window) now_ = tuner_.review(both_wait, now_, limits_);
  EXPECT_EQ(now_, (Tuning{4, 64}));
  run({.consumer_rate = 10}, 100);
  EXPECT_EQ(now_, (Tuning{1, 8}));
}

TEST_F(TunerTest, AFirstLoadGetsEveryCoreIfItComputes) {
  const auto workers_for = [&](const PretendStream& load) {
    return tune_opening(load.half_second_with(4), now_, limits_).workers;
  };
  EXPECT_EQ(workers_for({}), 16);
  EXPECT_EQ(workers_for({.work = Activity::kReading}), 4);
  EXPECT_EQ(workers_for({.consumer_rate = 100}), 4);
  limits_.tunes_workers = false;
  EXPECT_EQ(workers_for({}), 4);
}

TEST_F(TunerTest, WhatTheUserHasFixedStays) {
  limits_.tunes_workers = limits_.tunes_prefetch = false;
  run({}, 30);
  run({.consumer_rate = 10}, 30);
  EXPECT_EQ(now_, limits_.start);
}

}  // namespace
}  // namespace stoker
