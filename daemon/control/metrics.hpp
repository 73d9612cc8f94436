#pragma once

#include <string>

#include "common/spec/json_fwd.hpp"

namespace stoker {

// A daemon's status, in Prometheus's text format.
std::string metrics_text(const Json& status);

}  // namespace stoker
