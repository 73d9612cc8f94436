#pragma once

#include <span>

#include "common/plan/survey.hpp"
#include "common/shm/pulse.hpp"
#include "loader_worker/survey/agenda.hpp"
#include "loader_worker/survey/findings.hpp"

namespace stoker {

// Checks that what each errand found fits together, and writes the catalog.
Survey merge_findings(const Agenda& agenda, std::span<const Findings> findings, Format& format,
                      int catalog_segment, Pulse& pulse);

}  // namespace stoker
