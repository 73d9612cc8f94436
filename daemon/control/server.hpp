#pragma once

#include <optional>

#include "common/os/descriptor.hpp"
#include "daemon/host/systemd.hpp"
#include "daemon/jobs/jobs.hpp"

namespace stoker {

struct ServerSettings {
  Descriptor listener;  // may be empty
  Descriptor owner;     // a private daemon ends with this connection
  std::optional<ServiceSettings> service;
  const ServiceManager* manager = nullptr;
};

// The daemon's event loop. It serves until SIGTERM or SIGINT, and then lets the submitted jobs
// checkpoint. No worker or trainer is left running afterwards.
void serve(ServerSettings settings);

}  // namespace stoker
