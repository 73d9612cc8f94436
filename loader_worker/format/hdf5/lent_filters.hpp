#pragma once

#include <string>

namespace stoker {

// Lets libhdf5 decode with those of our filters that it isn't built with. They take the place of
// any plug-in for the same filter, so both ways of reading accept the same chunks everywhere.
void lend_filters_to_hdf5();

// Why one of them has failed since the last call, or nothing. From 1.14.5 on, libhdf5 drops what a
// filter adds to its stack of errors.
std::string take_filter_failure();

}  // namespace stoker
