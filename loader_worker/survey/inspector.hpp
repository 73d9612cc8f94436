#pragma once

#include "common/shm/pulse.hpp"
#include "common/spec/stream_spec.hpp"

namespace stoker {

// The "files" of `stoker inspect --json`: every dataset, and how it would be read.
Json inspect_datasets(const StreamSpec& spec, Pulse& pulse);

}  // namespace stoker
