// Cuts the endless sequence of passes into batches and pools. A position is a place in one pass's
// order. Batches and pools are numbered from the start of the stream.
#pragma once

#include <cstdint>

#include "common/plan/plan.hpp"

namespace stoker {

struct Positions {
  std::uint64_t pass = 0;
  std::uint64_t first = 0;
  std::uint64_t count = 0;

  std::uint64_t end() const { return first + count; }
};

// One pool, or two neighbours where pools follow chunks and not batches.
struct PoolRange {
  std::uint64_t first = 0;
  std::uint64_t last = 0;

  bool contains(std::uint64_t pool) const { return pool >= first && pool <= last; }
};

std::uint64_t batches_per_pass(const Plan& plan);
Positions batch_positions(const Plan& plan, std::uint64_t batch);

// These two need a plan with pools.
Positions pool_positions(const Plan& plan, std::uint64_t pool);
PoolRange pools_of_batch(const Plan& plan, std::uint64_t batch);

}  // namespace stoker
