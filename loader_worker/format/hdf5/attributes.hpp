#pragma once

#include <string>
#include <vector>

#include "loader_worker/array/format.hpp"
#include "loader_worker/format/hdf5/handle.hpp"

namespace stoker {

std::vector<std::string> attribute_names(hid_t object);

// Throws Unreadable.
Attribute read_attribute(hid_t object, const std::string& name);

// The first dimension scale of an axis, if any. The dataset has a DIMENSION_LIST.
Handle open_scale(hid_t dataset, std::size_t axis);

}  // namespace stoker
