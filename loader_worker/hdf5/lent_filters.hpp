#pragma once

namespace stoker {

// Lets libhdf5 decode with those of our filters that it isn't built with. They take the place of
// any plug-in for the same filter, so both ways of reading accept the same chunks everywhere.
void lend_filters_to_hdf5();

}  // namespace stoker
