#pragma once

#include <cstdint>
#include <vector>

#include "common/plan/plan.hpp"
#include "common/plan/survey.hpp"
#include "common/spec/stream_spec.hpp"

namespace stoker {

// A pure function. `cores` is how many the consumer may use; it changes no batch. A stream that
// can't fit in `memory` is a SpecError that names a size that would do.
Plan make_plan(const StreamSpec& spec, const Survey& survey, const SampleSummary& samples,
               std::vector<FieldPlan> fields, std::uint32_t cores);

}  // namespace stoker
