#include "daemon/jobs/job_queue.hpp"

#include <gmock/gmock.h>

#include <map>
#include <random>

#include "common/error.hpp"

namespace stoker {
namespace {

using testing::ElementsAre;

std::vector<VisibleGpu> three_gpus() {
  return {{"a", "0"}, {"b", "1"}, {"c", "2"}};
}

class JobQueueTest : public testing::Test {
 protected:
  struct Job {
    std::optional<Demand> demand;
    std::optional<Share> share;
    bool wants_to_run = true;
    bool jumps_queue = false;
    Ruling ruling;
  };

  Job& add(const JobNeeds& needs, std::uint32_t ranks = 1) {
    return jobs_[++last_id_] = {Demand::of(needs, ranks)};
  }

  // Returns those that run.
  std::vector<std::uint64_t> rule() {
    std::vector<Contender> contenders;
    contenders.reserve(jobs_.size());
    for (const auto& [id, job] : jobs_) {
      contenders.push_back({id, id, job.demand ? &*job.demand : nullptr,
                            job.share ? &*job.share : nullptr, job.wants_to_run, job.jumps_queue});
    }
    std::ranges::reverse(contenders);
    for (const Ruling& ruling : rule_on_queue(capacity_, contenders)) {
      jobs_[ruling.id].ruling = ruling;
      if (ruling.share) jobs_[ruling.id].share = ruling.share;
    }
    std::vector<std::uint64_t> running;
    for (const auto& [id, job] : jobs_) {
      if (job.share && !job.share->is_idle) running.push_back(id);
    }
    return running;
  }

  void pause(std::uint64_t id) {
    jobs_[id].wants_to_run = false;
    if (jobs_[id].share) jobs_[id].share->is_idle = true;
  }

  void expect_nothing_given_twice() {
    Share all;
    for (const auto& [id, job] : jobs_) {
      if (!job.share) continue;
      all.cores += job.share->is_idle ? 0 : std::min(job.share->cores, capacity_.cores);
      all.memory_bytes += std::min(job.share->memory_bytes, capacity_.memory_bytes);
      EXPECT_TRUE(job.demand->is_met_by_gpus_of(*job.share));
      for (const std::string& gpu : job.share->gpus) {
        EXPECT_EQ(std::ranges::count(all.gpus, gpu), 0);
        all.gpus.push_back(gpu);
      }
    }
    EXPECT_LE(all.cores, capacity_.cores);
    EXPECT_LE(all.memory_bytes, capacity_.memory_bytes);
  }

  Capacity capacity_{.cores = 4, .memory_bytes = 1000};
  std::map<std::uint64_t, Job> jobs_;
  std::uint64_t last_id_ = 0;
};

TEST_F(JobQueueTest, ASmallJobDoesNotPassALargeOne) {
  for (const std::uint32_t cores : {2, 3, 1}) add({.cores = cores});
  EXPECT_THAT(rule(), ElementsAre(1));
  EXPECT_EQ(jobs_[2].ruling.waits_for, "3 cores, held by job 1");
  EXPECT_EQ(jobs_[3].ruling.waits_for, "job 2, which is ahead of it");
  EXPECT_EQ(jobs_[3].ruling.place, 2);
  jobs_.erase(1);
  EXPECT_THAT(rule(), ElementsAre(2, 3));
}

TEST_F(JobQueueTest, RanksTakeAGpuEachAndNoCores) {
  add({.cores = 4});
  add({.gpus = three_gpus()});
  add({.gpus = three_gpus()}, 2);
  add({.gpus = three_gpus()});
  EXPECT_THAT(rule(), ElementsAre(1, 2, 3));
  EXPECT_THAT(jobs_[3].share->gpus, ElementsAre("b", "c"));
  EXPECT_EQ(jobs_[4].ruling.waits_for, "a GPU, held by jobs 2, 3");
}

TEST_F(JobQueueTest, AJobThatNamesItsGpuOrItsCoresWaitsForThose) {
  add({.gpus = three_gpus(), .gpu_number = 1});
  add({.gpus = {{"b", "7"}}});
  EXPECT_THAT(rule(), ElementsAre(1));
  jobs_.clear();
  add({.cores = 2, .cpus = {0, 1}});
  add({.cores = 2, .cpus = {1, 2}});
  EXPECT_THAT(rule(), ElementsAre(3));
  EXPECT_EQ(jobs_[4].ruling.waits_for, "the cores that it names, held by job 3");
}

TEST_F(JobQueueTest, WhatCanNeverFitRunsAloneOrIsRefused) {
  add({.cores = 1, .memory_bytes = 1});
  add({.cores = 3, .memory_bytes = std::uint64_t{1} << 62}, 8);
  add({.cores = 1, .memory_bytes = 1});
  EXPECT_THAT(rule(), ElementsAre(1));
  jobs_.erase(1);
  EXPECT_THAT(rule(), ElementsAre(2));
  EXPECT_THROW(add({.gpus = three_gpus()}, 4), Error);
  EXPECT_THROW(add({.gpus = three_gpus(), .gpu_number = 3}), Error);
}

TEST_F(JobQueueTest, APausedJobLendsItsCoresAndGetsThemBackFirst) {
  add({.cores = 4, .memory_bytes = 600}).wants_to_run = false;
  add({.cores = 4, .memory_bytes = 600});
  add({.cores = 4, .memory_bytes = 100});
  EXPECT_THAT(rule(), ElementsAre(2));
  pause(2);
  EXPECT_THAT(rule(), ElementsAre(3));
  jobs_.erase(3);
  jobs_[1].wants_to_run = true;
  EXPECT_THAT(rule(), ElementsAre());
  EXPECT_THAT(jobs_[1].ruling.waits_for, testing::EndsWith("of memory, held by job 2 (paused)"));
  jobs_[2].wants_to_run = true;
  EXPECT_THAT(rule(), ElementsAre(2));
}

TEST_F(JobQueueTest, AJobOfUnknownNeedsKeepsItsPlace) {
  add({}).demand.reset();
  add({.cores = 1});
  EXPECT_THAT(rule(), ElementsAre());
  EXPECT_FALSE(jobs_[1].ruling.place);
  EXPECT_EQ(jobs_[2].ruling.place, 2);
}

TEST_F(JobQueueTest, JobsThatJumpTheQueueSpreadOverTheGpus) {
  add({.gpus = three_gpus()}, 3);
  add({.gpus = three_gpus()});
  rule();
  for (int job = 0; job < 2; ++job) add({.gpus = three_gpus()}).jumps_queue = true;
  EXPECT_THAT(rule(), ElementsAre(1, 3, 4));
  EXPECT_NE(jobs_[3].share->gpus, jobs_[4].share->gpus);
}

TEST_F(JobQueueTest, WhateverComesJobsStartInOrderAndAllEnd) {
  std::mt19937 random(1);
  const auto below = [&](std::size_t end) { return static_cast<std::uint32_t>(random() % end); };
  for (int event = 0; event < 2000 || !jobs_.empty(); ++event) {
    if (event < 2000 && jobs_.size() < 8) {
      JobNeeds needs{.cores = below(4), .memory_bytes = below(500)};
      if (needs.cores == 0) needs.gpus = three_gpus();
      add(needs, 1 + below(3));
    }
    const std::uint64_t chosen = std::next(jobs_.begin(), below(jobs_.size()))->first;
    if (event < 2000 && below(4) == 0) pause(chosen);
    if (below(3) == 0) {
      for (auto& [id, job] : jobs_) job.wants_to_run = true;
    }
    const std::map<std::uint64_t, Job> before = jobs_;
    const std::vector<std::uint64_t> running = rule();
    expect_nothing_given_twice();
    bool has_one_waited = false;
    for (const auto& [id, job] : jobs_) {
      ASSERT_FALSE(has_one_waited && job.share && !before.at(id).share);
      has_one_waited |= job.wants_to_run && !job.share;
    }
    ASSERT_TRUE(!running.empty() ||
                std::ranges::any_of(jobs_, [](auto& job) { return !job.second.wants_to_run; }));
    if (!running.empty() && below(2) == 0) jobs_.erase(running[below(running.size())]);
  }
}

}  // namespace
}  // namespace stoker
