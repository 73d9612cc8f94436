// What a dataset's filter pipeline means for reading it.
#pragma once

#include "loader_worker/hdf5/dataset.hpp"

namespace stoker {

// Fills in the filters of `facts` and `layout`, and says in `facts` if they need libhdf5.
void examine_filters(hid_t creation, DatasetFacts& facts, Layout& layout);

}  // namespace stoker
