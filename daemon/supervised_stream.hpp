#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "common/protocol/rpc.hpp"
#include "daemon/supervisor.hpp"
#include "daemon/worker_processes.hpp"

namespace stoker {

// A stream's present crew, as the daemon holds it. Its workers are killed when it goes.
class SupervisedStream {
 public:
  SupervisedStream(const CrewRequest& request, Mapping control, std::vector<Descriptor> segments,
                   std::vector<int> cores);
  SupervisedStream(const SupervisedStream&) = delete;
  SupervisedStream& operator=(const SupervisedStream&) = delete;
  ~SupervisedStream();

  void on_tick(Instant now);
  void on_exit(pid_t pid, int wait_status, Instant now) {
    supervisor_.on_exit(pid, wait_status, now);
  }

  const std::vector<int>& cores() const { return processes_.cores(); }
  bool is_abandoned() const { return control_.board.is_abandoned(); }
  Json status(Instant now) const;

 private:
  std::string name_;
  std::string stage_;
  Mapping mapping_;
  ControlBlock& control_;
  WorkerProcesses processes_;
  Supervisor supervisor_;
  std::deque<TimeUse> recent_;  // one a second
};

}  // namespace stoker
