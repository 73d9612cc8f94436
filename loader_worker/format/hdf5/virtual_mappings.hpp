// What a virtual dataset takes from where.
#pragma once

#include <hdf5.h>

#include <functional>
#include <string>

#include "common/shm/pulse.hpp"
#include "loader_worker/format/hdf5/node.hpp"

namespace stoker {

// Both selections are finite hyperslabs of equal size, which lie within their datasets.
struct VirtualMapping {
  std::string file;
  std::string path;
  Hdf5Node& source;
  Handle taken;
  Handle place;
  bool is_open_ended = false;  // so it grows with its source
};

// A source that is missing or too small is a DataError that starts with `subject`: libhdf5 itself
// would fill in its values without a word. One that is virtual too is at `depth` + 1.
void for_each_mapping(hid_t dataset, const std::string& subject, int depth, Pulse& pulse,
                      const std::function<void(VirtualMapping&)>& visit);

// The selection of a virtual dataset that no written value or fill value of a writer's reaches.
Handle unwritten_part_of(Hdf5Node& node, const std::string& subject, Pulse& pulse);

}  // namespace stoker
