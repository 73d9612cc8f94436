#pragma once

#include <string>
#include <vector>

#include "common/os/cpus.hpp"

namespace stoker {

// One hardware thread. Users call it a core; `physical` tells which threads are siblings.
struct Cpu {
  int number = 0;
  int physical = 0;
  int node = 0;
};

// Siblings are next to each other, and so are the cores that share a cache or a memory node.
using Topology = std::vector<Cpu>;

// What this process's cpuset permits, or else the machine of one of hwloc's synthetic descriptions.
Topology read_topology(const std::string& synthetic = "");

CpuList numbers_of(const Topology& cpus);
Topology only(const Topology& machine, const CpuList& numbers);
// The `numbers`, and every sibling of theirs.
CpuList with_siblings(const Topology& machine, const CpuList& numbers);
std::vector<Topology> physical_cores(const Topology& cpus);

}  // namespace stoker
