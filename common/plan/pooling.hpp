#pragma once

#include <cstdint>

#include "common/plan/plan.hpp"
#include "common/plan/survey.hpp"
#include "common/spec/stream_spec.hpp"

namespace stoker {

// `mixing: "auto"` slices chunks to reach the first, but not beyond the second.
inline constexpr std::uint32_t kGoodMixing = 16;
inline constexpr std::uint64_t kMostDecodesPerByte = 4;

// What a worker keeps for each run of rows in the two pools.
inline constexpr std::uint64_t kBytesPerPoolRun = 96;

// Loads on the board at once, for the cache and for each pool.
inline constexpr std::uint32_t kMostCacheParts = 60;
inline constexpr std::uint32_t kMostPoolParts = 96;

// Chooses the order, each field's access and the pools' geometry, from the layout and half of
// `memory` alone, so that a run repeats on any machine. False if a pool can't hold one batch.
bool plan_pools(const StreamSpec& spec, const Survey& survey, Plan& plan);

}  // namespace stoker
