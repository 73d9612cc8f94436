#include "daemon/streams/worker_processes.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "common/os/cpus.hpp"
#include "common/os/process.hpp"
#include "common/shm/fence.hpp"
#include "daemon/host/log.hpp"

namespace stoker {

pid_t WorkerProcesses::spawn(std::uint32_t worker) {
  std::vector<int> descriptors(segments_.size());
  std::ranges::transform(segments_, descriptors.begin(), &Descriptor::get);
  const pid_t pid =
      spawn_process(sibling_program("stoker-worker"),
                    {std::to_string(worker), std::to_string(getpid())}, {descriptors});
  take_seat(pid, seats_.at(worker));
  return pid;
}

void WorkerProcesses::seat(std::uint32_t worker, Seat seat, std::optional<pid_t> running) {
  if (worker >= seats_.size()) seats_.resize(worker + 1);
  if (std::exchange(seats_[worker], seat) != seat && running) take_seat(*running, seat);
}

void WorkerProcesses::take_seat(pid_t pid, Seat seat) {
  // The trainer then gets three quarters of a core that both want, and the worker never starves.
  constexpr int kYieldingNiceness = 5;
  if (seat.yields) setpriority(PRIO_PROCESS, pid, getpriority(PRIO_PROCESS, 0) + kYieldingNiceness);
  if (!pin_thread(pid, {seat.cpu}) && errno != ESRCH) {
    log(fmt::format("worker {} can't be pinned to core {}: {}", pid, seat.cpu,
                    std::strerror(errno)));
  }
}

// The number can't have been reused: it is a child that has not been reaped.
void WorkerProcesses::kill(pid_t pid) {
  ::kill(pid, SIGKILL);
}

bool WorkerProcesses::is_fenced(pid_t pid, bool obeys_membarrier) {
  return is_killed_process_fenced(pid, obeys_membarrier);
}

std::string WorkerProcesses::whereabouts(pid_t pid) {
  return process_whereabouts(pid);
}

void WorkerProcesses::log(const std::string& message) {
  log_warning(fmt::format("{}: {}", stream_name_, message));
}

}  // namespace stoker
