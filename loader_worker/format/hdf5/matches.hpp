#pragma once

#include <string>
#include <vector>

#include "loader_worker/format/hdf5/file.hpp"

namespace stoker {

struct Match {
  std::string path;
  std::string stem;  // what the stars stand for, which tells whose sample it is
};

// The paths that fit a pattern such as "*/image", in the order of their names. A `*` stands for any
// part of one name.
std::vector<Match> find_matches(const Hdf5File& file, const std::string& pattern, Pulse& pulse);

}  // namespace stoker
