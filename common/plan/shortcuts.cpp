#include "common/plan/shortcuts.hpp"

#include <algorithm>
#include <bit>
#include <tuple>

#include "common/arithmetic.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kLineBytes = 64;
constexpr std::uint64_t kLargestJoinedRowBytes = 2 * kLineBytes;

// Anything smaller is read before a shortcut could gain anything.
constexpr std::uint64_t kLeastSlowCacheBytes = 16 * kMiB;
constexpr std::uint64_t kLeastWarmedBytes = 64 * kMiB;
// The load's work over that of all ranks' early batches.
constexpr double kLoadPerEarlyWork = 16;
constexpr std::uint64_t kLargestEarlySampleBytes = 2 * kMiB;
// Longer reads fill the page cache cheaply by themselves.
constexpr std::uint64_t kLargestWarmedReadBytes = 256 * kKiB;
constexpr std::uint64_t kWarmedTogetherBytes = 16 * kMiB;

bool can_join(const FieldPlan& field) {
  const Holding& holding = field.holding;
  return field.access == Access::kCached && field.is_plain() && holding.layers.empty() &&
         !holding.has_part_axis && field.selection.extent == 1 && field.row_bytes() > 0 &&
         field.row_bytes() <= kLargestJoinedRowBytes;
}

// What a batch would make the workers read or decode of a cached field.
double cost_without_cache(const Plan& plan, const FieldPlan& field, const FieldSurvey& found) {
  const auto samples = static_cast<double>(plan.batch_size);
  const auto row_bytes = static_cast<double>(found.mean_row_bytes());
  if (field.holding.patch_axis) {
    return samples *
           static_cast<double>(saturating_product(plan.pools.box_cost, field.selection.extent)) *
           static_cast<double>(field.bytes_at_place(*plan.patch));
  }
  const auto row_cost = static_cast<double>(found.row_cost_bytes);
  const auto span = static_cast<double>(plan.samples.window.span());
  if (plan.order == Order::kGlobal || plan.samples.runs > 1)
    return samples * (row_cost + row_bytes * (span - 1));
  return row_cost + samples * row_bytes * (static_cast<double>(plan.samples.window.stride) + span);
}

}  // namespace

void join_small_rows(const StreamSpec& spec, const Survey& survey, std::uint64_t spare_bytes,
                     Plan& plan) {
  std::vector<FieldPlan*> members;
  for (FieldPlan& field : plan.fields) {
    if (can_join(field)) members.push_back(&field);
  }
  if (members.size() < 2 || plan.order == Order::kUnshuffled) return;
  // Streams that name the same fields in another order get the same records, and can share them.
  std::ranges::stable_sort(members, std::greater(), [&](const FieldPlan* field) {
    return std::tuple(field->row_bytes(), survey.fields[field->surveyed].dataset);
  });
  std::uint64_t bytes = 0;
  for (FieldPlan* field : members)
    field->record_offset = std::exchange(bytes, bytes + field->row_bytes());

  // A record that starts with a cache line takes one fewer, mostly.
  const std::uint64_t rows = plan.samples.rows();
  const std::uint64_t padded =
      bytes < kLineBytes ? std::bit_ceil(bytes) : round_up(bytes, kLineBytes);
  const std::uint64_t half = spec.memory_bytes / 2;
  const std::uint64_t room =
      std::min({spare_bytes, half - std::min(half, plan.pools.segment_bytes()), rows * bytes / 8});
  if (rows * (padded - bytes) <= room) bytes = padded;
  for (FieldPlan* field : members) {
    field->record_bytes = bytes;
    field->held_bytes = round_up(rows * bytes, kLineBytes);
  }
  lay_out_cache(plan);
}

void lay_out_cache(Plan& plan) {
  std::uint64_t& end = plan.pools.cache_bytes = 0;
  std::optional<std::uint64_t> records;
  for (FieldPlan& field : plan.fields) {
    if (field.access != Access::kCached || field.shared_segment) continue;
    const bool is_joined = field.record_bytes > 0;
    field.pool_offset =
        is_joined && records ? *records : std::exchange(end, end + field.held_bytes);
    if (is_joined) records = field.pool_offset;
  }
}

void make_room_to_carry(const Survey& survey, std::uint64_t spare_bytes, Plan& plan) {
  PoolPlan& pools = plan.pools;
  if (pools.count < 2) return;
  if (plan.patch) {  // a region is carried within the pool's own room
    pools.carries_over = true;
    return;
  }
  const FieldPlan& leader = plan.fields[pools.leading_field];
  const FieldSurvey& found = survey.fields[leader.surveyed];
  if (leader.holding.is_packed() || !found.needs_decoding || found.chunk_rows == 1) return;
  const std::uint64_t reach = plan.order == Order::kPooled ? pools.block_rows : pools.rows;
  const std::uint64_t rows =
      std::min(std::min(found.chunk_rows, reach) + plan.samples.window.span(), pools.rows);
  const auto bytes_for = [&](const FieldPlan& field) {
    return field.is_carried() ? round_up(rows * field.row_bytes(), kLineBytes) : 0;
  };
  std::uint64_t bytes = 0;
  for (const FieldPlan& field : plan.fields) bytes += bytes_for(field);
  if (PoolPlan::kSlots * bytes > spare_bytes) return;

  pools.carries_over = true;
  pools.carried_rows = rows;
  pools.bytes = 0;
  for (FieldPlan& field : plan.fields) {
    if (field.access != Access::kPooled) continue;
    field.held_bytes += bytes_for(field);
    field.pool_offset = std::exchange(pools.bytes, pools.bytes + field.held_bytes);
  }
}

void allow_early_batches(const StreamSpec& spec, const Survey& survey, Plan& plan) {
  if (spec.is_single_pass || plan.pools.count > 0 || plan.pools.cache_bytes < kLeastSlowCacheBytes)
    return;
  double cost = 0;
  std::uint64_t staged_bytes = 0;
  for (const FieldPlan& field : plan.fields) {
    staged_bytes += std::min(field.staged_bytes(), 2 * kLargestEarlySampleBytes);
    if (field.access == Access::kCached)
      cost += cost_without_cache(plan, field, survey.fields[field.surveyed]);
  }
  if (staged_bytes > kLargestEarlySampleBytes) return;
  const double allowed = static_cast<double>(plan.pools.cache_bytes) / kLoadPerEarlyWork;
  plan.early_batches = static_cast<std::uint64_t>(allowed / std::max(cost, 1.0)) / plan.world_size;
}

void allow_warming(const StreamSpec& spec, const Survey& survey, Plan& plan) {
  if (spec.is_single_pass || plan.order != Order::kGlobal || plan.patch || plan.prefetch == 0 ||
      plan.distant_bytes > 0 || survey.file_bytes < kLeastWarmedBytes ||
      plan.disk_bytes < survey.file_bytes / 4 * 3)
    return;
  for (const FieldPlan& field : plan.fields) {
    const FieldSurvey& found = survey.fields[field.surveyed];
    if (field.access == Access::kByRow &&
        (found.needs_decoding || found.mean_row_bytes() > kLargestWarmedReadBytes))
      return;
  }
  plan.warming_parts = divide_up(survey.file_bytes, kWarmedTogetherBytes);
}

}  // namespace stoker
