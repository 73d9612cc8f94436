#include "daemon/cores/topology.hpp"

#include <hwloc.h>

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <memory>
#include <set>

namespace stoker {
namespace {

Topology ask_hwloc(const std::string& synthetic) {
  setenv("HWLOC_PLUGINS_PATH", "", 0);  // they would load GPU and display libraries
  setenv("HWLOC_HIDE_ERRORS", "2", 0);  // without /sys, the plain list of cores serves
  hwloc_topology_t created = nullptr;
  if (hwloc_topology_init(&created) != 0) return {};
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> topology(
      created, hwloc_topology_destroy);
  // It would visit every core to learn what /sys already says.
  hwloc_topology_set_components(created, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  if (!synthetic.empty()) hwloc_topology_set_synthetic(created, synthetic.c_str());
  if (hwloc_topology_load(created) != 0) return {};

  Topology cpus;
  for (hwloc_obj_t unit = nullptr;
       (unit = hwloc_get_next_obj_by_type(created, HWLOC_OBJ_PU, unit)) != nullptr;) {
    const hwloc_obj* core = hwloc_get_ancestor_obj_by_type(created, HWLOC_OBJ_CORE, unit);
    cpus.push_back({.number = static_cast<int>(unit->os_index),
                    .physical = hwloc_bitmap_first((core != nullptr ? core : unit)->cpuset),
                    .node = std::max(hwloc_bitmap_first(unit->nodeset), 0)});
  }
  return cpus;
}

}  // namespace

Topology read_topology(const std::string& synthetic) {
  Topology cpus = ask_hwloc(synthetic);
  if (!synthetic.empty()) return cpus;
  // A sandbox's /sys may show fewer cores than it grants.
  const CpuList known = numbers_of(cpus);
  for (const int number : allowed_cpus()) {
    if (!std::ranges::binary_search(known, number)) cpus.push_back({number, number});
  }
  return cpus;
}

CpuList numbers_of(const Topology& cpus) {
  CpuList numbers;
  std::ranges::transform(cpus, std::back_inserter(numbers), &Cpu::number);
  std::ranges::sort(numbers);
  return numbers;
}

Topology only(const Topology& machine, const CpuList& numbers) {
  Topology cpus;
  std::ranges::copy_if(machine, std::back_inserter(cpus), [&](const Cpu& cpu) {
    return std::ranges::binary_search(numbers, cpu.number);
  });
  return cpus;
}

CpuList with_siblings(const Topology& machine, const CpuList& numbers) {
  std::set<int> cores;
  for (const Cpu& cpu : only(machine, numbers)) cores.insert(cpu.physical);
  Topology cpus = machine;
  std::erase_if(cpus, [&](const Cpu& cpu) { return !cores.contains(cpu.physical); });
  return numbers_of(cpus);
}

std::vector<Topology> physical_cores(const Topology& cpus) {
  std::vector<Topology> cores;
  for (const Cpu& cpu : cpus) {
    if (cores.empty() || cores.back().front().physical != cpu.physical) cores.emplace_back();
    cores.back().push_back(cpu);
  }
  return cores;
}

}  // namespace stoker
