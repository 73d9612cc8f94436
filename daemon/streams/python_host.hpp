// The process that one client's Python workers are forked from.
#pragma once

#include <sys/types.h>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include "common/os/clock.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/socket.hpp"
#include "common/protocol/python_host.hpp"
#include "daemon/host/last_signal.hpp"

namespace stoker {

// It is started when a worker is first wanted, and again if it is lost. Nothing here waits.
class PythonHost {
 public:
  struct Order {
    std::optional<pid_t> worker;
    std::string failure;
  };

  explicit PythonHost(HostCommand command) : command_(std::move(command)) {}
  PythonHost(const PythonHost&) = delete;
  PythonHost& operator=(const PythonHost&) = delete;
  ~PythonHost() { end(""); }

  // Null if the host can take no more for now.
  std::shared_ptr<const Order> order(std::uint32_t slot, std::span<const int> descriptors);
  // Fills in the orders that have been answered. A host that owes one for `patience` is ended.
  void take_answers(Seconds patience);

 private:
  void start();
  void end(const std::string& failure);

  HostCommand command_;
  pid_t pid_ = 0;
  LastSignal group_kill_{SIGKILL};  // a worker is in the host's group until it is admitted
  Descriptor socket_;
  LineReceiver receiver_;
  std::deque<std::shared_ptr<Order>> unanswered_;
  WakingTime clock_;
  Seconds silence_{};
};

}  // namespace stoker
