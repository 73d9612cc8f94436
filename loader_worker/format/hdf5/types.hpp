// HDF5's types as plain data.
#pragma once

#include <string>
#include <vector>

#include "loader_worker/array/element_type.hpp"
#include "loader_worker/array/layout.hpp"
#include "loader_worker/format/hdf5/handle.hpp"

namespace stoker {

// Throws Unreadable if the type contradicts itself.
ElementType describe_type(hid_t type);

// Whether it has pointers, or numbers in no machine's format.
bool needs_converting(hid_t type);

// What to ask libhdf5 for. Empty if the type has nothing of that kind.
Handle memory_type(hid_t type, Reading reading);

// Frees the strings that libhdf5 allocated as it read.
void reclaim(hid_t type, hid_t space, void* elements);

}  // namespace stoker
