// Which share of a stream is this process's, as launchers tell it.
#pragma once

#include "common/spec/stream_spec.hpp"

namespace stoker {

// Gives `rank` and `world_size` their numbers. It is a SpecError if they are unsaid under a
// launcher with several tasks, each of which would train on all the data, or if they can't be
// found.
void resolve_ranks(StreamSpec& spec);

// This process's part of `allowed`, where torchrun has started several on one machine.
CpuList cores_of_local_rank(const CpuList& allowed);

}  // namespace stoker
