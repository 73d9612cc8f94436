// The order, the cache and the pools of a stream with `patch`.
#pragma once

#include "common/plan/plan.hpp"
#include "common/spec/stream_spec.hpp"

namespace stoker {

// For the fields that are cut. They get `room` bytes, after the plan's `cache_bytes`.
void plan_patch_pools(const StreamSpec& spec, const Survey& survey, std::uint64_t room, Plan& plan);

}  // namespace stoker
