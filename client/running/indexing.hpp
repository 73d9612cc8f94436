#pragma once

#include "client/link/crew.hpp"
#include "common/plan/plan.hpp"
#include "common/plan/survey.hpp"

namespace stoker {

// How many workers should open so many distant files, which is mostly waiting.
std::uint32_t workers_for_distant_files(std::uint64_t files, std::uint64_t memory_bytes);

// Has the present workers fill the index segment.
void build_index(Crew& crew, const Survey& survey, std::uint32_t workers);

// The same for many distant files, with workers of its own, before the pools take their memory.
// False if the stream's own workers would do as well.
bool build_index_apart(Crew& crew, const Survey& survey, const Plan& plan);

}  // namespace stoker
