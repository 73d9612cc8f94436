// Finds this user's daemons. An empty `socket` means $STOKER_SOCKET, else all of them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "client/link/daemon_link.hpp"
#include "common/os/clock.hpp"

namespace stoker {

// Longer than the daemon waits for its own disk.
inline constexpr Seconds kCommandPatience{10};

// Their "daemons", "jobs" and "streams". Each job and stream gains "daemon_pid", and the "label" by
// which commands know it: "3" in the service, "4711.3" in the private daemon of that process
// number.
Json gather_status(const std::string& socket, Seconds patience);

std::shared_ptr<DaemonLink> connect_to_service(const std::string& socket);

// A job or a stream.
struct Target {
  std::shared_ptr<DaemonLink> daemon;
  std::uint64_t id = 0;
};
Target find_target(const std::string& socket, const std::string& label);

}  // namespace stoker
