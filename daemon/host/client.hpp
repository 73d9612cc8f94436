#pragma once

#include <sys/types.h>

#include <cstdint>

namespace stoker {

// One connection to the daemon.
struct Client {
  std::uint64_t id = 0;
  pid_t pid = 0;  // 0 if it is in another PID namespace
};

}  // namespace stoker
