#include "daemon/streams/worker_processes.hpp"

#include <fmt/format.h>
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

std::vector<int> WorkerProcesses::descriptors() const {
  std::vector<int> numbers(segments_.size());
  std::ranges::transform(segments_, numbers.begin(), &Descriptor::get);
  return numbers;
}

std::optional<pid_t> WorkerProcesses::spawn(std::uint32_t worker) {
  const std::vector<int> passed = descriptors();
  const pid_t pid = spawn_process(sibling_program("stoker-worker"),
                                  {std::to_string(worker), std::to_string(getpid())},
                                  {.descriptors = passed, .parent_death_signal = SIGKILL});
  take_seat(pid, worker);
  return pid;
}

void WorkerProcesses::seat(std::uint32_t worker, Seat seat, std::optional<pid_t> running) {
  if (worker >= seats_.size()) seats_.resize(worker + 1);
  if (std::exchange(seats_[worker], seat) != seat && running) take_seat(*running, worker);
}

void WorkerProcesses::take_seat(pid_t pid, std::uint32_t worker) const {
  const Seat seat = seats_.at(worker);
  // The trainer then gets three quarters of a core that both want, and the worker never starves.
  constexpr int kYieldingNiceness = 5;
  if (seat.yields) setpriority(PRIO_PROCESS, pid, getpriority(PRIO_PROCESS, 0) + kYieldingNiceness);
  if (!pin_thread(pid, {seat.cpu}) && errno != ESRCH) {
    log_warning(fmt::format("{}: worker {} can't be pinned to core {}: {}", stream_name_, pid,
                            seat.cpu, std::strerror(errno)));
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
