#pragma once

#include "loader_worker/array/format.hpp"
#include "loader_worker/format/hdf5/handle.hpp"

namespace stoker {

// Throws Unreadable if the dataset's header contradicts itself.
ArrayFacts facts_of(hid_t dataset);

Shape dims_of(hid_t space);

}  // namespace stoker
