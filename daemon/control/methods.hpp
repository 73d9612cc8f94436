#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "common/os/socket.hpp"
#include "daemon/control/registry.hpp"

namespace stoker {

// Gives the line to send back, or "" for a notification. It gives nothing while a job that was
// submitted is still on its way in, and is then asked again.
using Reply = std::function<std::optional<std::string>()>;

// Carries out one line of JSON-RPC. A method that needs descriptors takes them from `receiver`.
Reply answer_line(Registry& registry, Client client, std::string_view line, LineReceiver& receiver);

// The error that answers no request in particular.
std::string refusal_line(const std::string& reason);

}  // namespace stoker
