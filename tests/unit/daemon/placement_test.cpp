#include "daemon/cores/placement.hpp"

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <set>

#include "common/os/cgroup.hpp"

namespace stoker {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr std::uint32_t kNoQuota = 1 << 20;

// Numbered as Linux numbers it: thread n + 64 is the sibling of thread n.
const Topology& two_sockets() {
  static const Topology machine = read_topology("pack:2 numa:1 core:32 pu:2(indexes=2*64:1*2)");
  return machine;
}

std::vector<int> place_workers(const Topology& machine, const WorkerSite& site, std::size_t count,
                               const Occupancy& others = {}) {
  std::vector<int> placed;
  while (placed.size() < count) placed.push_back(place_worker(machine, site, placed, others));
  return placed;
}

std::set<int> physical_of(const std::vector<int>& cpus) {
  std::set<int> cores;
  for (const int cpu : cpus) cores.insert(cpu % 64);
  return cores;
}

int node_of(int cpu) {
  return cpu % 64 / 32;
}

CpuList cpu_range(const char* text) {
  return *parse_cpu_list(text);
}

TEST(Placement, TheSyntheticMachineIsAsDescribed) {
  ASSERT_EQ(two_sockets().size(), 128);
  for (const Cpu& cpu : two_sockets()) {
    EXPECT_EQ(cpu.physical, cpu.number % 64);
    EXPECT_EQ(cpu.node, node_of(cpu.number));
  }
}

TEST(Placement, ACpuTrainerLeavesAQuarterOfTheCoresAndWorkersKeepOffItsSiblings) {
  const Topology& machine = two_sockets();
  const CpuList trainer = place_trainer(machine, {numbers_of(machine)}, kNoQuota, {});
  EXPECT_EQ(trainer, cpu_range("0-47"));
  const WorkerSite site{.offered = machine, .consumer = trainer};
  EXPECT_EQ(room_for_workers(machine, site), 32);
  EXPECT_EQ(physical_of(place_workers(machine, site, 16)).size(), 16);
  EXPECT_THAT(physical_of(place_workers(machine, site, 100)), Each(testing::Ge(48)));
}

TEST(Placement, GpuJobsGetDifferentCoresEachOnItsGpusNode) {
  const Topology& machine = two_sockets();
  Occupancy others;
  std::vector<int> taken;
  for (const int node : {0, 1, 0, 0, 1, 1}) {
    const CpuList trainer = place_trainer(
        machine, {.allowed = numbers_of(machine), .computes_on_host = false, .node = node},
        kNoQuota, others);
    std::vector<int> cpus =
        place_workers(machine, {.offered = machine, .consumer = trainer, .node = node}, 8, others);
    for (const int cpu : cpus) ++others.workers[cpu];
    ++others.trainers[trainer.at(0)];
    cpus.push_back(trainer.at(0));
    EXPECT_THAT(cpus, Each(testing::ResultOf(node_of, node)));
    taken.insert(taken.end(), cpus.begin(), cpus.end());
  }
  EXPECT_EQ(physical_of(taken).size(), 6 * 9);
}

TEST(Placement, OtherJobsChangeATrainersCoresButNeverTheirNumber) {
  const Topology& machine = two_sockets();
  const TrainerRequest request{.allowed = numbers_of(machine), .threads = 40};
  Occupancy others;
  for (const int cpu : place_trainer(machine, request, kNoQuota, {})) ++others.trainers[cpu];
  EXPECT_EQ(place_trainer(machine, request, kNoQuota, others), cpu_range("40-79"));
}

TEST(Placement, ATrainerStaysWithinTheCpusetAndTheQuotaAndOffTheWorkersCores) {
  const Topology& machine = two_sockets();
  const CpuList allowed = cpu_range("8-15,72-79");
  EXPECT_EQ(place_trainer(machine, {allowed}, kNoQuota, {}), cpu_range("8-13"));
  EXPECT_EQ(place_trainer(machine, {allowed}, 4, {}), cpu_range("8-10"));
  EXPECT_EQ(place_trainer(machine, {.allowed = allowed, .workers = 3}, kNoQuota, {}),
            cpu_range("8-12"));
  EXPECT_EQ(place_trainer(machine, {.allowed = allowed, .worker_cpus = {{72}}}, kNoQuota, {}),
            cpu_range("9-15"));
  EXPECT_EQ(place_trainer(machine, {.allowed = allowed, .threads = 10}, kNoQuota, {}),
            cpu_range("8-15,72-73"));
}

TEST(Placement, RanksGetWholeCoresOfTheirOwn) {
  std::set<int> seen;
  for (std::uint32_t rank = 0; rank < 8; ++rank) {
    const CpuList share = numbers_of(share_of_rank(two_sockets(), rank, 8));
    EXPECT_EQ(share.size(), 16);
    EXPECT_THAT(share, Each(testing::ResultOf(node_of, rank / 4)));
    for (const int core : physical_of(share)) EXPECT_TRUE(seen.insert(core).second);
  }
}

TEST(Placement, RanksThatAreBoundShareOnlyWithThoseOnTheSameCores) {
  const auto share_with = [](std::size_t cores) {
    const LocalRank local = local_rank(6, 8, cores, 128);
    return std::array{local.rank, local.ranks, local.ranks_on_machine};
  };
  EXPECT_THAT(share_with(128), ElementsAre(6, 8, 8));
  EXPECT_THAT(share_with(120), ElementsAre(6, 8, 8));
  EXPECT_THAT(share_with(64), ElementsAre(2, 4, 8));
  EXPECT_THAT(share_with(16), ElementsAre(0, 1, 8));
}

TEST(Placement, CoresThatTheUserNamesAreAllUsed) {
  const WorkerSite site{only(two_sockets(), {0, 1}), true, {0}};
  EXPECT_THAT(place_workers(two_sockets(), site, 3), ElementsAre(1, 0, 1));
}

TEST(Placement, OnOneCoreEveryoneShares) {
  const Topology machine = read_topology("pack:1 core:1 pu:1");
  const CpuList trainer = place_trainer(machine, {{0}}, kNoQuota, {});
  const WorkerSite site{.offered = share_of_rank(machine, 1, 2), .consumer = trainer};
  EXPECT_THAT(trainer, ElementsAre(0));
  EXPECT_EQ(room_for_workers(machine, site), 0);
  EXPECT_THAT(place_workers(machine, site, 2), ElementsAre(0, 0));
}

TEST(Placement, TheQuotaIsTheTightestOfAGroupAndThoseAboveIt) {
  const std::filesystem::path root = testing::TempDir() + "cgroups-" + std::to_string(getpid());
  const auto write = [&](const char* name, const char* text) {
    create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  };
  write("proc/self/cgroup", "3:cpuset:/a\n2:cpu,cpuacct:/old\n0::/a/b\n");
  write("sys/fs/cgroup/a/b/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_GT(cores_within_quota(root), 10'000);
  write("sys/fs/cgroup/a/cpu.max", "250000 100000\n");
  EXPECT_EQ(cores_within_quota(root), 3);
  write("sys/fs/cgroup/cpu/old/cpu.cfs_quota_us", "20000\n");
  write("sys/fs/cgroup/cpu/old/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cores_within_quota(root), 1);
  remove_all(root);
}

}  // namespace
}  // namespace stoker
