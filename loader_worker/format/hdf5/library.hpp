// The libhdf5 that this process has loaded.
#pragma once

#include <array>
#include <string>
#include <vector>

namespace stoker {

std::array<unsigned, 3> hdf5_version();

// Those that it was built with and Stoker doesn't undo itself.
std::vector<std::string> hdf5_own_filters();

}  // namespace stoker
