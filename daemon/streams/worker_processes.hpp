#pragma once

#include <string>
#include <vector>

#include "common/os/descriptor.hpp"
#include "daemon/streams/supervisor.hpp"

namespace stoker {

// WorkerControl over real processes.
class WorkerProcesses : public WorkerControl {
 public:
  struct Seat {
    int cpu = -1;
    bool yields = false;  // a trainer has the core too

    bool operator==(const Seat&) const = default;
  };

  WorkerProcesses(std::string stream_name, std::vector<Descriptor> segments)
      : stream_name_(std::move(stream_name)), segments_(std::move(segments)) {}

  // For the worker that is `running` there, if any, and for its replacements.
  void seat(std::uint32_t worker, Seat seat, std::optional<pid_t> running);

  std::optional<pid_t> spawn(std::uint32_t worker) override;
  void kill(pid_t pid) override;
  bool is_fenced(pid_t pid, bool obeys_membarrier) override;
  std::string whereabouts(pid_t pid) override;
  std::optional<ProcessUsage> usage(pid_t pid) override { return usage_of_child(pid); }
  void log(const std::string& message) override;

  std::vector<int> descriptors() const;

 protected:
  void take_seat(pid_t pid, std::uint32_t worker) const;

 private:
  std::string stream_name_;
  std::vector<Descriptor> segments_;
  std::vector<Seat> seats_;  // one for each worker
};

}  // namespace stoker
