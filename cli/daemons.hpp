// Finds this user's daemons. An empty `socket` means $STOKER_SOCKET, else all of them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "client/link/daemon_link.hpp"
#include "common/os/clock.hpp"
#include "common/protocol/status.hpp"

namespace stoker {

// Longer than the daemon waits for its own disk.
inline constexpr Seconds kCommandPatience{10};

struct FoundDaemon {
  std::string socket;
  pid_t pid = 0;
  std::string version;
  std::string error;  // if it didn't answer
};

template <typename Status>
struct Listed {
  // By which commands know it: "3" in the service, "4711.3" in the private daemon of that process.
  std::string label;
  std::uint64_t id = 0;
  pid_t daemon_pid = 0;
  Status status;
};

struct Overview {
  std::vector<FoundDaemon> daemons;
  std::vector<Listed<JobStatus>> jobs;
  std::vector<Listed<StreamStatus>> streams;
};
Overview gather_status(const std::string& socket, Seconds patience);

std::shared_ptr<DaemonLink> connect_to_service(const std::string& socket);

// A job or a stream.
struct Target {
  std::shared_ptr<DaemonLink> daemon;
  std::uint64_t id = 0;
};
Target find_target(const std::string& socket, const std::string& label);

}  // namespace stoker
