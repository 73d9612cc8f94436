#include "common/plan/schedule.hpp"

#include <algorithm>

#include "common/arithmetic.hpp"

namespace stoker {
namespace {

// This rank's part of `count` positions. The last rank is never short, so a repeat stays among
// them.
Positions share_of(const Plan& plan, std::uint64_t first, std::uint64_t count) {
  const std::uint64_t start = share_start(count, plan.rank, plan.world_size);
  const std::uint64_t own = share_start(count, plan.rank + 1, plan.world_size) - start;
  const std::uint64_t padding = plan.pad ? divide_up(count, plan.world_size) - own : 0;
  return {0, first + start, own + padding, padding};
}

// Of a share, from `start` to `end`.
Positions part_of(const Positions& share, std::uint64_t pass, std::uint64_t start,
                  std::uint64_t end) {
  end = std::min(end, share.count);
  return {pass, share.first + start, end - start, end == share.count ? share.padding : 0};
}

// Shuffled pools are whole batches, and equal to within one, so that none mixes worse than the
// others. Unshuffled pools are whole chunks, so that each is decoded once. Both count within a
// share.
std::uint64_t pool_start(const Plan& plan, std::uint64_t pool_in_pass) {
  if (plan.order != Order::kPooled) {
    return pool_in_pass == 0 ? 0 : pool_in_pass * plan.pools.samples - plan.pools.phase;
  }
  const std::uint64_t batches = divide_up(largest_share(plan), plan.batch_size);
  return share_start(batches, pool_in_pass, plan.pools.count) * plan.batch_size;
}

std::uint64_t pool_holding(const Plan& plan, std::uint64_t position) {
  const std::uint64_t within = position - rank_positions(plan).first;
  if (plan.order != Order::kPooled) return (within + plan.pools.phase) / plan.pools.samples;
  return share_holding(divide_up(largest_share(plan), plan.batch_size), within / plan.batch_size,
                       plan.pools.count);
}

// A last pool that holds only dropped samples gets no number.
std::uint64_t pools_per_pass(const Plan& plan) {
  return pool_holding(plan, batch_positions(plan, batches_per_pass(plan) - 1).end() - 1) + 1;
}

}  // namespace

std::uint64_t largest_share(const Plan& plan) {
  return divide_up(plan.samples.count, plan.world_size);
}

Positions rank_positions(const Plan& plan) {
  return share_of(plan, 0, plan.samples.count);
}

std::uint64_t batches_per_pass(const Plan& plan) {
  const std::uint64_t total_batch = plan.batch_size * plan.world_size;
  const std::uint64_t full = plan.samples.count / total_batch;
  if (plan.drop_last) return full;
  if (plan.order != Order::kGlobal) return divide_up(rank_positions(plan).count, plan.batch_size);
  return full + (share_of(plan, 0, plan.samples.count % total_batch).count > 0 ? 1 : 0);
}

Positions batch_positions(const Plan& plan, std::uint64_t batch) {
  const std::uint64_t batches = batches_per_pass(plan);
  const std::uint64_t pass = batch / batches;
  const std::uint64_t start = batch % batches * plan.batch_size;
  if (plan.order != Order::kGlobal)
    return part_of(rank_positions(plan), pass, start, start + plan.batch_size);
  // The ranks cut up each step's positions, so a step has the same samples for any number of ranks.
  const std::uint64_t first = start * plan.world_size;
  Positions positions = share_of(
      plan, first, std::min(plan.batch_size * plan.world_size, plan.samples.count - first));
  positions.pass = pass;
  return positions;
}

bool follows_within_pass(const Plan& plan, std::uint64_t pool) {
  return pool % pools_per_pass(plan) > 0;
}

Positions pool_positions(const Plan& plan, std::uint64_t pool) {
  const std::uint64_t pools = pools_per_pass(plan);
  return part_of(rank_positions(plan), pool / pools, pool_start(plan, pool % pools),
                 pool_start(plan, pool % pools + 1));
}

PoolRange pools_of_batch(const Plan& plan, std::uint64_t batch) {
  const Positions positions = batch_positions(plan, batch);
  const std::uint64_t earlier = positions.pass * pools_per_pass(plan);
  return {earlier + pool_holding(plan, positions.first),
          earlier + pool_holding(plan, positions.end() - 1)};
}

}  // namespace stoker
