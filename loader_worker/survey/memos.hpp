// What openings keep in the disk cache: surveys, indexes, and notes for the consumer.
#pragma once

#include <cstddef>
#include <span>

#include "common/plan/survey.hpp"
#include "common/shm/memo.hpp"
#include "common/shm/pulse.hpp"
#include "common/spec/stream_spec.hpp"

namespace stoker {

// Does what survey_files does, from the cache if it can, and writes the survey to the report. Gives
// the catalog its provenance.
void survey_or_recall(const StreamSpec& spec, int catalog_segment, int report_segment,
                      Pulse& pulse);

// For work of the two kinds. `value` is the index, or the memo's own.
bool recall(const Memo& memo, std::span<std::byte> value, int catalog_segment, Pulse& pulse);
void remember(const Memo& memo, std::span<const std::byte> value, int catalog_segment,
              Pulse& pulse);

}  // namespace stoker
