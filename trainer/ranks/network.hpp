// TCP, for the links of ranks that a launcher started. Addresses are numeric, so nothing is looked
// up, and sockets are non-blocking.
#pragma once

#include <string>
#include <vector>

#include "common/os/descriptor.hpp"

namespace stoker::trainer {

inline constexpr const char* kLoopbackAddress = "127.0.0.1";

struct Endpoint {
  std::string address;
  int port = 0;
};

// Those by which other machines may reach this one. STOKER_INTERFACE narrows them to one
// interface.
std::vector<std::string> outward_addresses();

// These three are empty if they fail.
Descriptor listen_on_any_port(const std::string& address);
Descriptor accept_caller(int listener);
Descriptor dial(const Endpoint& endpoint, int milliseconds);

Endpoint own_end(int socket);
Endpoint other_end(int socket);

std::string host_name();
// Equal for the processes of one running kernel.
std::string machine_identity();
// Equal for those that also have one loopback.
std::string loopback_identity();

}  // namespace stoker::trainer
