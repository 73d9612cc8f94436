#include "trainer/job/placement.hpp"

#include <algorithm>
#include <iterator>

namespace stoker::trainer {
namespace {

constexpr std::size_t kCoresForEachWorker = 4;

CpuList without(const CpuList& cpus, const CpuList& taken) {
  CpuList rest;
  std::ranges::copy_if(cpus, std::back_inserter(rest),
                       [&](int cpu) { return std::ranges::count(taken, cpu) == 0; });
  return rest;
}

}  // namespace

void place_workers_beside_trainer(StreamSpec& train, const std::optional<CpuList>& trainer_cpus,
                                  const CpuList& allowed, bool trains_on_cpu) {
  if (train.cpus) return;
  if (const CpuList rest = without(allowed, trainer_cpus.value_or(allowed)); !rest.empty()) {
    train.cpus = rest;
  }
  if (trains_on_cpu && !train.workers) {
    const std::size_t share = allowed.size() / kCoresForEachWorker;
    const std::size_t most =
        std::min<std::size_t>(kMostWorkers, train.cpus.value_or(allowed).size());
    train.workers = std::clamp<std::size_t>(share, 1, most);
  }
}

CpuList cores_left_to_trainer(const CpuList& worker_cpus, const CpuList& allowed) {
  // A worker is idle most of the time, and with so few cores the model can't spare it a whole one.
  if (allowed.size() < kCoresForEachWorker) return allowed;
  const CpuList rest = without(allowed, worker_cpus);
  return rest.empty() ? allowed : rest;
}

}  // namespace stoker::trainer
