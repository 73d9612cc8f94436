#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "common/os/descriptor.hpp"
#include "common/protocol/rpc.hpp"
#include "daemon/supervised_stream.hpp"

namespace stoker {

// One connection to the daemon.
struct Client {
  std::uint64_t id = 0;
  pid_t pid = 0;
};

// The daemon's streams and jobs. Each belongs to a client, and ends with it.
class Registry {
 public:
  Registry();
  ~Registry();

  Json open_stream(Client client, const CrewRequest& request, std::vector<Descriptor> segments);
  void close_stream(Client client, std::uint64_t id);
  void report_job(Client client, const Json& progress);
  void drop_client(Client client);

  Json status() const;
  Json stream_status(std::uint64_t id) const;

  bool has_streams() const { return !streams_.empty(); }
  void on_tick();
  // Reaps, without waiting. False once the daemon has no child left.
  bool reap_children();

 private:
  struct Entry {
    Client client;
    std::unique_ptr<SupervisedStream> stream;
  };

  const Entry& entry_of(std::uint64_t id) const;
  const Entry& own_entry(Client client, std::uint64_t id) const;

  std::vector<int> cores_by_nearness_;
  std::map<std::uint64_t, Entry> streams_;
  std::map<std::uint64_t, std::unique_ptr<Json>> jobs_;  // by client
  std::uint64_t last_stream_id_ = 0;
};

}  // namespace stoker
