#include "common/protocol/diagnosis.hpp"

#include <gmock/gmock.h>

namespace stoker {
namespace {

using testing::HasSubstr;

TEST(Diagnosis, NamesWhatKeepsBusyWorkersFew) {
  TimeUse use{.elapsed = Seconds(1), .consumer_waiting = Seconds(0.6), .batches = 10};
  use.workers.at(static_cast<std::size_t>(Activity::kInflating)) = Seconds(4);
  EXPECT_THAT(verdict_on(use, {.workers = 4, .cores = 4, .most_workers = 4}),
              HasSubstr("give them more cores"));
  EXPECT_THAT(verdict_on(use, {.workers = 4, .cores = 64, .most_workers = 4}),
              HasSubstr(R"(raise "memory")"));
  EXPECT_THAT(
      verdict_on(use, {.workers = 4, .cores = 64, .most_workers = 9, .are_workers_fixed = true}),
      HasSubstr(R"(raise "workers")"));
}

}  // namespace
}  // namespace stoker
