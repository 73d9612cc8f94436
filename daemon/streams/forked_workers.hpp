// A crew's workers that run Python.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>
#include "daemon/streams/python_host.hpp"
#include "daemon/streams/worker_processes.hpp"

namespace stoker {

// Each leads a process group, so that what the user's code starts ends with it.
class ForkedWorkers final : public WorkerProcesses {
 public:
  ForkedWorkers(std::string stream_name, std::vector<Descriptor> segments,
                std::shared_ptr<PythonHost> host, Seconds give_up_after);

  std::optional<pid_t> spawn(std::uint32_t worker) override;
  void kill(pid_t pid) override;
  void on_exit(pid_t pid) override;
  void ask_for_stack(pid_t pid) override;
  std::string read_stack(std::uint32_t worker) override;

 private:
  struct Place {
    std::shared_ptr<const PythonHost::Order> order;
    Descriptor stacks;  // a worker that is not yet admitted ends when this is closed
    LastSignal group_kill{SIGKILL};
  };

  void order_for(std::uint32_t worker, Place& place);

  std::shared_ptr<PythonHost> host_;
  Seconds patience_;
  std::map<std::uint32_t, Place> places_;
};

}  // namespace stoker
