#pragma once

#include <string>
#include <vector>

#include "common/shm/pulse.hpp"
#include "common/spec/stream_spec.hpp"

namespace stoker {

// Absolute paths, with each glob expanded in the order of its bytes. A name that exists is taken as
// it is, even if it has brackets.
std::vector<std::string> expand_files(const std::vector<std::string>& patterns,
                                      const std::filesystem::path& directory, Pulse& pulse);

}  // namespace stoker
