// Cuts the endless sequence of passes into ranks, batches and pools. A position is a place in one
// pass's order, which all ranks share. Batches and pools are numbered from the start of the stream.
#pragma once

#include <cstdint>

#include "common/plan/plan.hpp"

namespace stoker {

// Where a rank is one sample short, it repeats the position after its own, which is another rank's.
struct Positions {
  std::uint64_t pass = 0;
  std::uint64_t first = 0;
  std::uint64_t count = 0;
  std::uint64_t padding = 0;  // the last of `count`

  std::uint64_t end() const { return first + count; }
};

// One pool, or two neighbours where pools follow chunks and not batches.
struct PoolRange {
  std::uint64_t first = 0;
  std::uint64_t last = 0;

  bool contains(std::uint64_t pool) const { return pool >= first && pool <= last; }
};

// The most samples that any rank gets in a pass.
std::uint64_t largest_share(const Plan& plan);
// This rank's part of a pass that is not under Order::kGlobal.
Positions rank_positions(const Plan& plan);

// Without `pad` a rank may have none.
std::uint64_t batches_per_pass(const Plan& plan);
Positions batch_positions(const Plan& plan, std::uint64_t batch);

// These need a plan with pools.
bool follows_within_pass(const Plan& plan, std::uint64_t pool);
Positions pool_positions(const Plan& plan, std::uint64_t pool);
PoolRange pools_of_batch(const Plan& plan, std::uint64_t batch);

}  // namespace stoker
