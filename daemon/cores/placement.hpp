// Which cores trainers and workers get. Trainers fill a machine from its start and workers from its
// end, so the two meet only when it is full. Nothing here makes a system call.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "common/protocol/rpc.hpp"
#include "daemon/cores/topology.hpp"

namespace stoker {

// How many run on each hardware thread.
using Tenants = std::map<int, std::uint32_t>;

struct Occupancy {
  Tenants trainers;
  Tenants workers;
};

// The count depends on the request alone, since a trainer's arithmetic depends on its threads.
// `others` decides only which cores they are.
CpuList place_trainer(const Topology& machine, const TrainerRequest& request, std::uint32_t quota,
                      const Occupancy& others);

// One rank's part of the cores, in whole physical ones. All of them if there are too few.
Topology share_of_rank(const Topology& offered, std::uint32_t rank, std::uint32_t ranks);

struct WorkerSite {
  Topology offered;
  bool is_told = false;  // the user named these cores, so all of them are used
  CpuList consumer;      // where the stream's own consumer is pinned, if it is
  std::optional<int> node;
};

// The core for a stream's next worker, beside those that it has `placed`.
int place_worker(const Topology& machine, const WorkerSite& site, const std::vector<int>& placed,
                 const Occupancy& others);

// How many workers could compute at once without getting in the consumer's way. It may be 0.
std::uint32_t room_for_workers(const Topology& machine, const WorkerSite& site);

}  // namespace stoker
