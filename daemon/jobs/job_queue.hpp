// Which jobs run, and what the others wait for. Nothing here makes a system call.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/protocol/job_needs.hpp"

namespace stoker {

struct Capacity {
  std::uint64_t cores = 1;
  std::uint64_t memory_bytes = 0;
};

// What a job holds of the machine.
struct Share {
  std::vector<std::string> gpus;  // UUIDs
  std::uint64_t cores = 0;
  CpuList cpus;
  std::uint64_t memory_bytes = 0;
  bool is_idle = false;  // a paused trainer keeps its GPUs and its memory, and lends its cores
};

// What all of a job's ranks need. Any `gpu_count` of `most.gpus` will do.
struct Demand {
  // Throws if the job sees too few GPUs.
  static Demand of(const JobNeeds& needs, std::uint32_t ranks);

  bool is_met_by_gpus_of(const Share& share) const;

  Share most;
  std::size_t gpu_count = 0;
};

// A job that holds something, or wants to.
struct Contender {
  std::uint64_t id = 0;
  std::uint64_t ticket = 0;        // the lower goes first
  const Demand* demand = nullptr;  // if it is known
  const Share* share = nullptr;
  bool wants_to_run = true;
  bool jumps_queue = false;
};

// Without a share or a place, the job is next, and its demand must be found out.
struct Ruling {
  std::uint64_t id = 0;
  std::optional<Share> share;
  std::optional<std::uint64_t> place;  // in the queue, from 1
  std::string waits_for;
};

// A ruling for each job that wants to run and doesn't. None starts while one ahead of it waits, so
// none starves. One that asks for more cores or memory than there are gets them all.
std::vector<Ruling> rule_on_queue(const Capacity& capacity, std::vector<Contender> contenders);

}  // namespace stoker
