#include "daemon/placement.hpp"

#include <hwloc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

namespace stoker {

std::vector<int> cores_by_nearness() {
  setenv("HWLOC_PLUGINS_PATH", "", 0);  // they would load GPU and display libraries
  setenv("HWLOC_HIDE_ERRORS", "2", 0);  // without /sys, the plain list of cores serves
  hwloc_topology_t created = nullptr;
  if (hwloc_topology_init(&created) != 0) return allowed_cpus();
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> topology(
      created, hwloc_topology_destroy);
  // It would visit every core to learn what /sys already says.
  hwloc_topology_set_components(created, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  if (hwloc_topology_load(created) != 0) return allowed_cpus();

  std::vector<int> cores;
  for (hwloc_obj_t unit = nullptr;
       (unit = hwloc_get_next_obj_by_type(created, HWLOC_OBJ_PU, unit)) != nullptr;) {
    cores.push_back(static_cast<int>(unit->os_index));
  }
  // A sandbox's /sys may show fewer cores than it grants.
  for (const int core : allowed_cpus()) {
    if (std::ranges::count(cores, core) == 0) cores.push_back(core);
  }
  return cores;
}

std::vector<int> place_workers(std::uint32_t workers, const CpuList& offered,
                               const std::vector<int>& by_nearness,
                               std::map<int, std::uint32_t> busy) {
  CpuList permitted = by_nearness;
  std::ranges::sort(permitted);
  require_allowed_cpus(offered, permitted, "cpus");

  std::vector<int> candidates(by_nearness.rbegin(), by_nearness.rend());
  std::erase_if(candidates, [&](int core) { return !std::ranges::binary_search(offered, core); });
  std::vector<int> placed;
  while (placed.size() < workers) {
    placed.push_back(
        *std::ranges::min_element(candidates, {}, [&](int core) { return busy[core]; }));
    ++busy[placed.back()];
  }
  return placed;
}

}  // namespace stoker
