#pragma once

#include "client/link/crew.hpp"
#include "common/plan/plan.hpp"
#include "common/plan/survey.hpp"

namespace stoker {

// How many workers should take so many shares of opening distant files, which is mostly waiting.
std::uint32_t workers_for_distant_shares(std::uint64_t shares, std::uint64_t memory_bytes);

// Has the present workers fill the index segment, unless another stream has that index. The
// record for sharing it may take `room_bytes`.
void build_index(Crew& crew, const Survey& survey, std::uint32_t workers, std::uint64_t room_bytes);

// The same for many distant files, with workers of its own, before the pools take their memory.
// False if the stream's own workers would do as well.
bool build_index_apart(Crew& crew, const Survey& survey, const Plan& plan,
                       std::uint64_t room_bytes);

}  // namespace stoker
