// Finds where variable-length values lie, without reading them.
#pragma once

#include <hdf5.h>
#include <vector>
#include "loader_worker/array/format.hpp"

namespace stoker {

// Of a box of a dataset of `rank` axes. libhdf5's failures are left for the caller to notice.
std::vector<HeapObject> locate_heap_objects(hid_t dataset, std::size_t rank, const Box& box);

}  // namespace stoker
