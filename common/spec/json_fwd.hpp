#pragma once

#include <nlohmann/json_fwd.hpp>

namespace stoker {

// Keeps keys in the order in which they were written: the order of `fields` means something.
using Json = nlohmann::ordered_json;

}  // namespace stoker
