#include "daemon/cores/placement.hpp"

#include <algorithm>
#include <array>
#include <ranges>

#include "common/arithmetic.hpp"

namespace stoker {
namespace {

// A worker is idle most of the time, so with fewer the model can't spare it a whole core.
constexpr std::size_t kCoresForEachWorker = 4;

std::uint32_t tenants_of(const Tenants& tenants, int number) {
  const auto found = tenants.find(number);
  return found == tenants.end() ? 0 : found->second;
}

Tenants by_physical_core(const Topology& machine, const Tenants& tenants) {
  Tenants cores;
  for (const Cpu& cpu : machine) cores[cpu.physical] += tenants_of(tenants, cpu.number);
  return cores;
}

Tenants one_on_each(const std::vector<int>& numbers) {
  Tenants tenants;
  for (const int number : numbers) ++tenants[number];
  return tenants;
}

Topology apart_from(const Topology& machine, Topology cpus, const CpuList& taken) {
  const CpuList near = with_siblings(machine, taken);
  std::erase_if(cpus, [&](const Cpu& cpu) { return std::ranges::binary_search(near, cpu.number); });
  return cpus;
}

std::size_t cores_for_trainer(const TrainerRequest& request, std::size_t cores) {
  if (request.threads) return *request.threads;
  if (!request.computes_on_host) return 1;
  if (cores < kCoresForEachWorker || request.worker_cpus) return cores;
  const std::size_t for_workers = request.workers.value_or(cores / kCoresForEachWorker);
  return cores - std::clamp<std::size_t>(for_workers, 1, cores / 2);
}

}  // namespace

CpuList place_trainer(const Topology& machine, const TrainerRequest& request, std::uint32_t quota,
                      const Occupancy& others) {
  if (request.cpus) return *request.cpus;
  Topology offered = only(machine, request.allowed);
  if (request.worker_cpus && physical_cores(offered).size() >= kCoresForEachWorker) {
    if (Topology rest = apart_from(machine, offered, *request.worker_cpus); !rest.empty())
      offered = std::move(rest);
  }
  std::vector<Topology> cores = physical_cores(offered);
  const std::size_t count = cores_for_trainer(request, std::min<std::size_t>(cores.size(), quota));

  const Tenants trainers = by_physical_core(machine, others.trainers);
  const Tenants workers = by_physical_core(machine, others.workers);
  std::ranges::stable_sort(cores, {}, [&](const Topology& core) {
    const Cpu& cpu = core.front();
    return std::tuple(tenants_of(trainers, cpu.physical), tenants_of(workers, cpu.physical),
                      request.node && cpu.node != *request.node);
  });
  for (Topology& core : cores) {
    std::ranges::stable_sort(
        core, {}, [&](const Cpu& cpu) { return tenants_of(others.trainers, cpu.number); });
  }
  // A second thread on a core gains little in dense arithmetic, so siblings come last.
  Topology chosen;
  for (std::size_t sibling = 0; chosen.size() < std::min(count, offered.size()); ++sibling) {
    for (const Topology& core : cores) {
      if (sibling < core.size() && chosen.size() < count) chosen.push_back(core[sibling]);
    }
  }
  return chosen.empty() ? request.allowed : numbers_of(chosen);
}

Topology share_of_rank(const Topology& offered, std::uint32_t rank, std::uint32_t ranks) {
  const std::vector<Topology> cores = physical_cores(offered);
  if (rank >= ranks || ranks > cores.size()) return offered;
  Topology share;
  for (std::size_t core = share_start(cores.size(), rank, ranks);
       core < share_start(cores.size(), rank + 1, ranks); ++core) {
    share.insert(share.end(), cores[core].begin(), cores[core].end());
  }
  return share;
}

int place_worker(const Topology& machine, const WorkerSite& site, const std::vector<int>& placed,
                 const Occupancy& others) {
  const Tenants own = one_on_each(placed);
  const Tenants consumer = one_on_each(site.consumer);
  const Tenants own_by_core = by_physical_core(machine, own);
  const Tenants consumer_by_core = by_physical_core(machine, consumer);
  const Tenants trainers = by_physical_core(machine, others.trainers);
  const Tenants workers = by_physical_core(machine, others.workers);
  std::optional<int> node = site.node;
  if (const Topology first = placed.empty() ? Topology{} : only(machine, {placed.front()});
      !node && !first.empty()) {
    node = first.front().node;
  }
  const auto cost = [&](const Cpu& cpu) {
    const std::uint32_t beside = tenants_of(own, cpu.number);
    return std::array<std::uint32_t, 8>{
        site.is_told ? beside : 0,
        tenants_of(consumer, cpu.number),
        tenants_of(consumer_by_core, cpu.physical),
        beside,
        tenants_of(trainers, cpu.physical),
        tenants_of(workers, cpu.physical),
        node && cpu.node != *node ? 1U : 0U,
        tenants_of(own_by_core, cpu.physical) + tenants_of(others.workers, cpu.number)};
  };
  return std::ranges::min(site.offered | std::views::reverse, {}, cost).number;
}

std::uint32_t room_for_workers(const Topology& machine, const WorkerSite& site) {
  if (site.is_told) return site.offered.size();
  return apart_from(machine, site.offered, site.consumer).size();
}

}  // namespace stoker
