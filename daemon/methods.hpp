#pragma once

#include <string>
#include <string_view>

#include "common/os/socket.hpp"
#include "daemon/registry.hpp"

namespace stoker {

// Carries out one line of JSON-RPC, and returns the line to send back; "" for a notification.
// A method that needs descriptors takes them from `receiver`.
std::string answer_line(Registry& registry, Client client, std::string_view line,
                        LineReceiver& receiver);

// The error that answers no request in particular.
std::string refusal_line(const std::string& reason);

}  // namespace stoker
