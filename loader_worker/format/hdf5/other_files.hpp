// The files besides its own from which libhdf5 reads a dataset.
#pragma once

#include <hdf5.h>

#include <string>

#include "common/shm/pulse.hpp"
#include "loader_worker/array/format.hpp"

namespace stoker {

// One that is missing or too short is a DataError that starts with `subject`: libhdf5 itself would
// fill in its values without a word.
Origins origins_of(hid_t dataset, const std::string& subject, Pulse& pulse);

}  // namespace stoker
