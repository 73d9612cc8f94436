#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "common/os/cpus.hpp"

namespace stoker {

// The cores that this process's cpuset permits, with those that share a physical core, a cache or a
// memory node next to each other.
std::vector<int> cores_by_nearness();

// One core for each worker, from `offered`. The least `busy` go first, and among those the last by
// nearness: workers then share physical cores with each other, and leave whole ones to the model.
std::vector<int> place_workers(std::uint32_t workers, const CpuList& offered,
                               const std::vector<int>& by_nearness,
                               std::map<int, std::uint32_t> busy);

}  // namespace stoker
