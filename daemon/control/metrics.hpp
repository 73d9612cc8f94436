#pragma once

#include <string>

#include "common/protocol/status.hpp"

namespace stoker {

// A daemon's status, in Prometheus's text format.
std::string metrics_text(const DaemonStatus& status);

}  // namespace stoker
