#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include <memory>
#include "common/protocol/rpc.hpp"
#include "common/protocol/status.hpp"
#include "daemon/cores/cores.hpp"
#include "daemon/streams/supervisor.hpp"
#include "daemon/streams/tuner.hpp"
#include "daemon/streams/worker_processes.hpp"

namespace stoker {

// What "set" changes. A count of 0 is "auto".
struct StreamChange {
  std::optional<std::uint32_t> workers;
  std::optional<std::uint32_t> prefetch;
  std::optional<CpuList> cpus;
};

// A stream's present crew, as the daemon holds it. Its workers are killed when it goes.
class SupervisedStream {
 public:
  SupervisedStream(std::uint64_t id, Client client, const CrewRequest& request, Mapping control,
                   std::unique_ptr<WorkerProcesses> processes, Cores& cores);
  SupervisedStream(const SupervisedStream&) = delete;
  SupervisedStream& operator=(const SupervisedStream&) = delete;
  ~SupervisedStream();

  void on_tick(Instant now);
  void on_exit(pid_t pid, int wait_status, Instant now) {
    supervisor_.on_exit(pid, wait_status, now);
  }

  // Throws what change() can't do.
  void check(const StreamChange& wanted) const;
  void change(const StreamChange& wanted);

  Client client() const { return client_; }
  const std::vector<int>& cpus() const { return cpus_; }
  bool is_abandoned() const { return control_.board.is_abandoned(); }
  StreamStatus status(Instant now) const;

 private:
  void tune(const TimeUse& use);
  void employ(std::uint32_t workers, std::vector<int> kept_cpus);
  std::vector<WorkerStatus> workers_status() const;
  std::vector<SharedStatus> shared_status() const;

  std::uint64_t id_;
  Client client_;
  CrewRequest request_;
  CoreOffer offer_;
  Cores& cores_;
  Mapping mapping_;
  ControlBlock& control_;
  std::vector<int> cpus_;  // one for each worker
  std::unique_ptr<WorkerProcesses> processes_;
  Supervisor supervisor_;
  std::deque<TimeUse> recent_;  // one a second

  Tuner tuner_;
  TuningLimits limits_;
  std::optional<TimeUse> window_start_;
};

}  // namespace stoker
