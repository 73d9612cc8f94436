// What a dataset's filter pipeline means for reading it.
#pragma once

#include <optional>
#include <string>

#include "loader_worker/format/hdf5/dataset.hpp"

namespace stoker {

// Fills in the filters of `facts` and `layout`, and says in `facts` if they need libhdf5.
void examine_filters(hid_t creation, DatasetFacts& facts, Layout& layout);

// The name and number of a filter that neither we nor libhdf5 can undo.
std::optional<std::string> missing_filter_of(hid_t creation);

// Whether LZF comes after a filter that may make a chunk smaller.
bool shrinks_before_lzf(hid_t creation);

}  // namespace stoker
