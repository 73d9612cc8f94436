// What makes a finished plan faster. None of it changes a batch, so it may depend on the machine.
#pragma once

#include "common/plan/plan.hpp"
#include "common/plan/survey.hpp"
#include "common/spec/stream_spec.hpp"

namespace stoker {

// These two add at most `spare_bytes` to the pool segment.
// Lays a row's small cached fields side by side, so that they share their misses.
void join_small_rows(const StreamSpec& spec, const Survey& survey, std::uint64_t spare_bytes,
                     Plan& plan);
// Lets a pool that ends within a chunk keep the rest of it for the next.
void make_room_to_carry(const Survey& survey, std::uint64_t spare_bytes, Plan& plan);

// Lets some batches be read from the files while the cache loads.
void allow_early_batches(const StreamSpec& spec, const Survey& survey, Plan& plan);
// Lets the page cache be filled in long reads, where it would get single rows.
void allow_warming(const StreamSpec& spec, const Survey& survey, Plan& plan);

// Gives the cached fields that are not shared their places, and the cache its size.
void lay_out_cache(Plan& plan);

}  // namespace stoker
