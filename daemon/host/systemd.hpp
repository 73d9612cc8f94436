// The service manager's three conventions: sd_notify(3), sd_listen_fds(3) and the journal's stream.
// They are stable and small, and libsystemd would have to be loaded by every private daemon.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "common/os/clock.hpp"
#include "common/os/descriptor.hpp"

namespace stoker {

// Takes the manager's variables out of the environment, so that no child acts on them.
class ServiceManager {
 public:
  ServiceManager();

  // The socket that the manager listens on for us, or an empty descriptor.
  Descriptor take_listener() { return std::move(listener_); }
  // How often "WATCHDOG=1" should be sent, if at all.
  std::optional<Seconds> watchdog_interval() const { return watchdog_interval_; }
  // Never waits.
  void notify(std::string_view state) const;

 private:
  Descriptor listener_;
  std::string address_;
  std::optional<Seconds> watchdog_interval_;
};

bool is_standard_error_the_journal();

}  // namespace stoker
