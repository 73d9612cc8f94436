#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace stoker {

// The items, as text, of a list that PyTables has pickled into an attribute. Those of a tuple are
// joined by slashes. Nothing if it holds other things than strings and numbers. No code is run.
std::optional<std::vector<std::string>> unpickle_names(std::string_view pickle);

}  // namespace stoker
