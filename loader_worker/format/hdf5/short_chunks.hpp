// libhdf5's n-bit and scale-offset filters read on past the end of a chunk that is too short, and
// before 2.2 it takes whatever any filter gives for a whole chunk.
#pragma once

#include <hdf5.h>

#include "common/shm/pulse.hpp"
#include "loader_worker/array/format.hpp"

namespace stoker {

// Of the chunks that the box touches. It costs nothing where libhdf5 would notice by itself.
// Throws Unreadable.
void refuse_short_chunks(hid_t dataset, const ArrayFacts& facts, const Box& box, Pulse& pulse);

}  // namespace stoker
