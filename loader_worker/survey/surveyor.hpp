#pragma once

#include "common/plan/survey.hpp"
#include "common/shm/pulse.hpp"
#include "common/spec/stream_spec.hpp"

namespace stoker {

// Finds the fields in every file, checks that they fit together, and writes the catalog.
Survey survey_files(const StreamSpec& spec, int catalog_segment, Pulse& pulse);

}  // namespace stoker
