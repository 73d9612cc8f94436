#include "common/plan/schedule.hpp"

#include <algorithm>

#include "common/arithmetic.hpp"

namespace stoker {
namespace {

// Shuffled pools are whole batches, and equal to within one, so that none mixes worse than the
// others. Unshuffled pools are whole chunks, so that each is decoded once.
std::uint64_t pool_start(const Plan& plan, std::uint64_t pool_in_pass) {
  const std::uint64_t batches = divide_up(plan.samples, plan.batch_size);
  return std::min(plan.samples,
                  plan.order == Order::kPooled
                      ? share_start(batches, pool_in_pass, plan.pools.count) * plan.batch_size
                      : pool_in_pass * plan.pools.rows);
}

std::uint64_t pool_holding(const Plan& plan, std::uint64_t position) {
  if (plan.order != Order::kPooled) return position / plan.pools.rows;
  return share_holding(divide_up(plan.samples, plan.batch_size), position / plan.batch_size,
                       plan.pools.count);
}

// A last pool that holds only dropped samples gets no number.
std::uint64_t pools_per_pass(const Plan& plan) {
  return pool_holding(plan, batch_positions(plan, batches_per_pass(plan) - 1).end() - 1) + 1;
}

}  // namespace

std::uint64_t batches_per_pass(const Plan& plan) {
  return plan.drop_last ? plan.samples / plan.batch_size : divide_up(plan.samples, plan.batch_size);
}

Positions batch_positions(const Plan& plan, std::uint64_t batch) {
  const std::uint64_t batches = batches_per_pass(plan);
  const std::uint64_t first = batch % batches * plan.batch_size;
  return {batch / batches, first, std::min(plan.batch_size, plan.samples - first)};
}

Positions pool_positions(const Plan& plan, std::uint64_t pool) {
  const std::uint64_t pools = pools_per_pass(plan);
  const std::uint64_t first = pool_start(plan, pool % pools);
  return {pool / pools, first, pool_start(plan, pool % pools + 1) - first};
}

PoolRange pools_of_batch(const Plan& plan, std::uint64_t batch) {
  const Positions positions = batch_positions(plan, batch);
  const std::uint64_t earlier = positions.pass * pools_per_pass(plan);
  return {earlier + pool_holding(plan, positions.first),
          earlier + pool_holding(plan, positions.end() - 1)};
}

}  // namespace stoker
