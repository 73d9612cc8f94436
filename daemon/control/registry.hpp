#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "common/os/descriptor.hpp"
#include "common/protocol/rpc.hpp"
#include "daemon/host/client.hpp"
#include "daemon/jobs/jobs.hpp"
#include "daemon/streams/python_host.hpp"
#include "daemon/streams/supervised_stream.hpp"

namespace stoker {

// The daemon's streams and jobs. A stream belongs to a client, and ends with it.
class Registry {
 public:
  explicit Registry(std::optional<ServiceSettings> service);

  Jobs& jobs() { return jobs_; }

  CrewPlacement open_stream(Client client, const CrewRequest& request,
                            std::vector<Descriptor> segments);
  void close_stream(Client client, std::uint64_t id);

  CpuList place_trainer(Client client, const TrainerRequest& request) {
    return cores_.reserve_for_trainer(client, request);
  }
  // Changes a stream, or every stream of a job. Returns their statuses.
  std::vector<StreamStatus> change(std::uint64_t id, const StreamChange& wanted);
  void drop_client(Client client);

  DaemonStatus status() const;
  StreamStatus stream_status(std::uint64_t id) const;

  bool needs_ticks() const { return !streams_.empty() || jobs_.needs_ticks(); }
  void on_tick();
  // Reaps, without waiting. False once the daemon has no child left.
  bool reap_children();

 private:
  SupervisedStream& stream_of(std::uint64_t id) const;
  void require_owner(Client client, std::uint64_t id) const;
  void drop_streams_if(const std::function<bool(const SupervisedStream&)>& is_over);
  std::unique_ptr<WorkerProcesses> processes_for(Client client, const CrewRequest& request,
                                                 const ControlBlock& control,
                                                 std::vector<Descriptor> segments);

  Cores cores_;
  // By client. A host outlasts its streams, since the next would have to import everything again.
  std::map<std::uint64_t, std::map<HostCommand, std::shared_ptr<PythonHost>>> hosts_;
  std::map<std::uint64_t, std::unique_ptr<SupervisedStream>> streams_;
  std::uint64_t last_id_ = 0;
  Jobs jobs_;
};

}  // namespace stoker
