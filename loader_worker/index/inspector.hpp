#pragma once

#include "common/spec/stream_spec.hpp"
#include "loader_worker/pulse.hpp"

namespace stoker {

// The "files" of `stoker inspect --json`: every dataset, and how it would be read.
Json inspect_datasets(const StreamSpec& spec, Pulse& pulse);

}  // namespace stoker
