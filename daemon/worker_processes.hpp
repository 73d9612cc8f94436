#pragma once

#include <string>
#include <vector>

#include "common/os/descriptor.hpp"
#include "daemon/supervisor.hpp"

namespace stoker {

// WorkerControl over real processes.
class WorkerProcesses final : public WorkerControl {
 public:
  WorkerProcesses(std::string stream_name, std::vector<Descriptor> segments, std::vector<int> cores)
      : stream_name_(std::move(stream_name)),
        segments_(std::move(segments)),
        cores_(std::move(cores)) {}

  const std::vector<int>& cores() const { return cores_; }

  pid_t spawn(std::uint32_t worker) override;
  void kill(pid_t pid) override;
  bool is_fenced(pid_t pid, bool obeys_membarrier) override;
  std::string whereabouts(pid_t pid) override;
  void log(const std::string& message) override;

 private:
  std::string stream_name_;
  std::vector<Descriptor> segments_;
  std::vector<int> cores_;  // one for each worker
};

}  // namespace stoker
