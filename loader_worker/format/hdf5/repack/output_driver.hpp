// A file driver through which libhdf5 writes one file that we hold only as a descriptor: it has no
// name until it is complete.
#pragma once

#include <string>

#include "common/shm/pulse.hpp"
#include "loader_worker/format/hdf5/handle.hpp"

namespace stoker {

// Empties the file, and returns the access settings with which H5Fcreate makes it HDF5. `path` is
// for messages.
Handle start_output(int descriptor, const std::string& path, Pulse& pulse);

// Throws the first failure to write. libhdf5 isn't told of it, as it can't close a file after one.
void rethrow_output_failure();

}  // namespace stoker
