#pragma once

#include "client/link/crew.hpp"
#include "common/plan/plan.hpp"

namespace stoker {

// Moves the plan's cached fields out of its own pool segment, into segments that other streams may
// hold too, and gives those to the crew. The order and each field's access stay as they are.
void share_cache(Crew& crew, Plan& plan, const SampleTable& samples, HugePages huge_pages);

}  // namespace stoker
