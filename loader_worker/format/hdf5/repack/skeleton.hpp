#pragma once

#include "common/protocol/repack_documents.hpp"
#include "common/shm/pulse.hpp"

namespace stoker {

// Writes all of the copy but its vacancies to the descriptor `output`, whatever that held before.
Skeleton build_skeleton(const RepackBrief& brief, int output, SkeletonProgress& progress,
                        Pulse& pulse);

// Throws if an input has changed since the skeleton was begun.
void require_same_inputs(const Skeleton& skeleton, Pulse& pulse);

}  // namespace stoker
