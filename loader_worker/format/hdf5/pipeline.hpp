// What a dataset's filter pipeline means for reading it.
#pragma once

#include <optional>
#include <string>

#include <hdf5.h>

#include "loader_worker/array/format.hpp"

namespace stoker {

std::vector<FilterStage> filters_of(hid_t creation);

// The name and number of a filter that neither we nor libhdf5 can undo.
std::optional<std::string> missing_filter_of(hid_t creation);

}  // namespace stoker
