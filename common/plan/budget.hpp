#pragma once

#include <cstdint>

#include "common/arithmetic.hpp"
#include "common/plan/plan.hpp"
#include "common/plan/survey.hpp"
#include "common/spec/stream_spec.hpp"

namespace stoker {

// A worker's room for reads in flight, unless one chunk needs more.
inline constexpr std::uint64_t kReadArenaBytes = 4 * kMiB;

// Chooses workers, prefetch and the ring to fit in what the pools leave of `memory`, and warns if
// that is fewer than the keys ask for. False if not even one worker fits.
bool fit_to_memory(const StreamSpec& spec, const Survey& survey, std::uint32_t cores, Plan& plan);

}  // namespace stoker
