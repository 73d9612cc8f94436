// What openings keep in the disk cache: surveys, indexes, and notes for the consumer. A key says
// exactly what a result was worked out from, so a cached one is never stale.
#pragma once

#include <span>

#include "common/plan/survey.hpp"
#include "common/shm/memo.hpp"
#include "common/shm/pulse.hpp"
#include "loader_worker/survey/agenda.hpp"
#include "loader_worker/survey/findings.hpp"

namespace stoker {

// This program, the request, and the files that its globs match.
std::string key_of_survey(const Agenda& agenda, const Format& format);

// Fills both segments, if the cache can.
bool recall_survey(const Agenda& agenda, int catalog_segment, int report_segment, Store& store,
                   Format& format, Pulse& pulse);

// Gives the catalog its provenance, and writes the report.
void report_and_remember(const Agenda& agenda, std::span<const Findings> findings, Survey& survey,
                         int catalog_segment, int report_segment, Store& store, Pulse& pulse);

// For work of the two kinds. `value` is the index, or the memo's own.
bool recall(const Memo& memo, std::span<std::byte> value, int catalog_segment, Pulse& pulse);
void remember(const Memo& memo, std::span<const std::byte> value, int catalog_segment, Store& store,
              Pulse& pulse);

}  // namespace stoker
