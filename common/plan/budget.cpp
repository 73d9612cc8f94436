#include "common/plan/budget.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/plan/pooling.hpp"
#include "common/plan/shortcuts.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kPageBytes = 4096;
constexpr std::uint64_t kBytesPerPageTableByte = 512;
// The daemon, the control block and the programs' code, which processes share.
constexpr std::uint64_t kStreamBaseBytes = 4 * kMiB;
// A worker's heap and stack, and libhdf5's metadata cache.
constexpr std::uint64_t kWorkerBaseBytes = 6 * kMiB;
// Keras keeps two batches for good, and any loop holds one while it asks for the next.
constexpr std::uint32_t kLentBuffers = 4;

// Half is for reads in flight, enough for 500 MB/s at 30 ms, and half for the threads that wait.
constexpr std::uint64_t kDistantReadBytes = 32 * kMiB;

constexpr std::uint64_t kLeastBatchPartBytes = 16 * kMiB;
constexpr std::uint64_t kMostBatchParts = 16;
constexpr std::uint64_t kBeyondAnyMemory = std::uint64_t{1} << 56;
// What a worker notes of the reads and the steps of samples that are not plain.
constexpr std::uint64_t kPaddingListsBytes = 2 * kMiB;
constexpr std::uint64_t kBytesPerCut = 256;  // of one sample, which is never split

std::uint32_t wanted_workers(const StreamSpec& spec, std::uint32_t cores) {
  if (spec.workers) return std::max(*spec.workers, 1U);
  if (spec.cpus) return std::min<std::size_t>(spec.cpus->size(), kMostWorkers);
  return cores <= 2 ? cores : std::clamp(cores / 2, 2U, 8U);
}

// What goes through "cache_dir" is read as if it were.
bool is_distant(const StreamSpec& spec, const Survey& survey) {
  return survey.is_distant || !spec.cache.directory.value_or("").empty();
}

std::uint32_t wanted_prefetch(const StreamSpec& spec, const Survey& survey, const Plan& plan) {
  if (spec.workers == 0U) return 0;
  if (spec.prefetch) return *spec.prefetch;
  // Small batches are soon consumed, so it takes more of them to cover a worker's wake-up or a
  // load. From distant storage, they are also all that can be in flight.
  const std::uint32_t cover =
      is_distant(spec, survey)
          ? std::min<std::uint64_t>(
                std::min(kDistantReadBytes, spec.memory_bytes / 16) / plan.buffer_bytes,
                kMostPrefetch)
          : std::max(std::min<std::uint64_t>(16 * kMiB / plan.buffer_bytes, 32),
                     std::min<std::uint64_t>(64 * kMiB / plan.buffer_bytes, 6));
  return std::min(std::max({2 * plan.workers, 4U, cover}), kMostPrefetch);
}

// Of one sample that is not plain, and that a pool may lack.
std::uint64_t most_staged_bytes(const Plan& plan) {
  std::uint64_t bytes = 0;
  for (const FieldPlan& field : plan.fields) {
    const bool is_always_held = field.access == Access::kCached ||
                                (field.access == Access::kPooled && !field.holding.is_packed());
    if (!field.is_plain() && !is_always_held)
      bytes = std::min(bytes + std::min(field.staged_bytes(), kBeyondAnyMemory), kBeyondAnyMemory);
  }
  return bytes;
}

void lay_out_buffer(Plan& plan) {
  std::uint64_t bytes = plan.batch_size * sizeof(std::int64_t);
  for (FieldPlan& field : plan.fields) {
    field.room_offset = bytes;
    bytes += field.is_ragged() ? std::span(field.room).size_bytes() : 0;
  }
  for (FieldPlan& field : plan.fields) {
    field.buffer_offset = round_up(bytes, 64);
    bytes = field.buffer_offset + std::min(field.batch_bytes(plan.batch_size), kBeyondAnyMemory);
    bytes = std::min(bytes, kBeyondAnyMemory);
  }
  plan.buffer_bytes = round_up(bytes, kPageBytes);
  if (std::ranges::count(plan.fields, Product::kMoments, &FieldPlan::product) > 0) return;
  plan.batch_parts = std::clamp<std::uint64_t>(bytes / kLeastBatchPartBytes, 1,
                                               std::min(plan.batch_size, kMostBatchParts));
}

std::uint64_t worker_bytes(const Survey& survey, const Plan& plan) {
  std::uint64_t chunk_bytes = 0;
  std::uint64_t staging_bytes = most_staged_bytes(plan) + plan.bytes_staged_together +
                                (plan.patch ? survey.parts.homes.size() * 8 : 0);
  if (!std::ranges::all_of(plan.fields, &FieldPlan::is_plain)) staging_bytes += kPaddingListsBytes;
  std::uint64_t slice_bytes = 0;
  for (const FieldPlan& field : plan.fields) {
    chunk_bytes = std::max(chunk_bytes, survey.fields[field.surveyed].chunk_bytes);
    if (field.access == Access::kByRow && field.is_plain()) {
      staging_bytes += saturating_product(
          divide_up(plan.batch_size, plan.batch_parts),
          field.selection.runs() * 24 + (field.is_copy() ? 0 : field.stored_sample_bytes()));
    }
    if (!field.is_copy() || !field.is_plain())
      slice_bytes = std::max(slice_bytes, field.scratch_bytes());
    if (field.holding.is_packed() && field.access == Access::kPooled && !plan.patch)
      staging_bytes += plan.pools.runs * 40;
    const bool is_cut_step_by_step = field.selection.step > 1 || field.where ||
                                     field.padding.axes != 0 || field.holding.is_packed() ||
                                     field.product == Product::kNonzero;
    if (!field.is_plain() && is_cut_step_by_step)
      staging_bytes += field.selection.extent * kBytesPerCut;
    staging_bytes += field.table_bytes();
  }
  const std::uint64_t blocks =
      plan.order == Order::kPooled ? 2 * survey.rows / plan.pools.block_rows : 0;
  const std::uint64_t order_bytes =
      plan.batch_size * 16 + blocks * 32 + plan.pools.runs * kBytesPerPoolRun;
  // A chunk is held as stored, and in two buffers between which its filters alternate.
  return kWorkerBaseBytes + std::max(kReadArenaBytes, chunk_bytes) +
         (std::max(plan.distant_bytes, kReadArenaBytes) - kReadArenaBytes) + 2 * chunk_bytes +
         staging_bytes + slice_bytes + order_bytes;
}

std::uint64_t total_bytes(const Survey& survey, const Plan& plan, std::uint32_t workers) {
  std::uint64_t brief_bytes = 0;
  for (const FieldPlan& field : plan.fields) brief_bytes += field.table_bytes();
  const std::uint64_t shared =
      brief_bytes + survey.catalog_bytes + survey.indexed_chunks * kIndexBytesPerChunk +
      plan.samples.table_bytes + plan.pools.segment_bytes() + plan.buffers * plan.buffer_bytes;
  const std::uint64_t page_tables = (shared + plan.mappable_bytes) / kBytesPerPageTableByte;
  return kStreamBaseBytes + plan.samples.consumer_bytes + shared +
         workers * (worker_bytes(survey, plan) + page_tables);
}

// Gives up what costs least speed first. False when there is nothing left to give up.
bool shrink(Plan& plan) {
  if (plan.prefetch > plan.workers + 1) {
    --plan.prefetch;
    --plan.buffers;
  } else if (plan.buffers > plan.prefetch + 2) {
    --plan.buffers;
  } else if (plan.workers > 1 && (plan.batch_parts == 1 || plan.buffers <= 2)) {
    --plan.workers;
  } else if (plan.buffers > 2) {
    plan.prefetch = std::min(plan.prefetch, 1U);
    --plan.buffers;
  } else {
    return false;
  }
  return true;
}

std::uint32_t most_workers_that_fit(const StreamSpec& spec, const Survey& survey, const Plan& plan,
                                    std::uint32_t most) {
  std::uint32_t workers = plan.workers;
  while (workers < most && total_bytes(survey, plan, workers + 1) <= spec.memory_bytes) ++workers;
  return workers;
}

// For what is on "auto". A worker costs nothing until it starts, but the ring is taken at once.
void leave_room_to_grow(const StreamSpec& spec, const Survey& survey, std::uint32_t cores,
                        Plan& plan) {
  constexpr std::uint64_t kSpareRingBytesPerCore = 8 * kMiB;
  plan.are_workers_auto = !spec.workers;
  plan.is_prefetch_auto = !spec.prefetch && plan.prefetch > 0;
  const std::uint32_t ceiling = std::clamp(cores, kLeastAutoCeiling, kMostWorkers);
  plan.most_auto_workers = most_workers_that_fit(spec, survey, plan, spec.workers ? 0 : ceiling);
  plan.most_prefetch = plan.prefetch;
  if (!plan.is_prefetch_auto) return;

  const std::uint64_t wanted = std::min<std::uint64_t>(
      {2 * std::uint64_t{std::max(plan.prefetch, plan.most_auto_workers)},
       plan.prefetch + cores * kSpareRingBytesPerCore / plan.buffer_bytes, kMostPrefetch});
  for (; plan.most_prefetch < wanted; ++plan.most_prefetch) {
    ++plan.buffers;
    if (total_bytes(survey, plan, plan.most_auto_workers) <= spec.memory_bytes) continue;
    --plan.buffers;
    break;
  }
}

void warn_if_cut(const char* key, std::optional<std::uint32_t> asked, std::uint32_t given,
                 const StreamSpec& spec, Plan& plan) {
  if (asked.value_or(0) <= given) return;
  plan.warnings.push_back(
      fmt::format(R"("{}" is {}, not {}, to fit in {}. Raise "memory" for more.)", key, given,
                  *asked, format_bytes(spec.memory_bytes)));
}

}  // namespace

bool fit_to_memory(const StreamSpec& spec, const Survey& survey, std::uint32_t cores, Plan& plan) {
  lay_out_buffer(plan);
  plan.bytes_staged_together =
      std::min(kReadArenaBytes, saturating_product(most_staged_bytes(plan), plan.batch_size - 1));
  if (plan.buffer_bytes > spec.memory_bytes) return false;
  plan.workers = wanted_workers(spec, cores);
  plan.prefetch = wanted_prefetch(spec, survey, plan);
  plan.buffers = plan.prefetch + kLentBuffers;
  while (total_bytes(survey, plan, plan.workers) > spec.memory_bytes) {
    if (!shrink(plan)) return false;
  }
  warn_if_cut("workers", spec.workers, plan.workers, spec, plan);
  if (spec.workers != 0U) warn_if_cut("prefetch", spec.prefetch, plan.prefetch, spec, plan);

  // The other half of what is left is for more workers, and for their page tables.
  const auto half_of_rest = [&] {
    return (spec.memory_bytes - total_bytes(survey, plan, plan.workers)) / 2;
  };
  join_small_rows(spec, survey, half_of_rest(), plan);
  make_room_to_carry(survey, half_of_rest(), plan);
  leave_room_to_grow(spec, survey, cores, plan);
  const std::uint32_t workers = plan.most_auto_workers;
  const std::uint64_t spare = (spec.memory_bytes - total_bytes(survey, plan, workers)) / workers;
  if (is_distant(spec, survey))
    plan.distant_bytes = std::min(kReadArenaBytes + spare, kDistantReadBytes);
  plan.mappable_bytes = std::min(
      survey.file_bytes, (spare + kReadArenaBytes - std::max(plan.distant_bytes, kReadArenaBytes)) *
                             kBytesPerPageTableByte);
  plan.memory_bytes = total_bytes(survey, plan, workers);
  plan.most_workers = most_workers_that_fit(spec, survey, plan, kMostWorkers);
  for (const FieldPlan& field : plan.fields) {
    if (field.access == Access::kCached || field.access == Access::kGiven) continue;
    const std::uint64_t rows =
        field.holding.grain == Grain::kRow ? plan.samples.rows() : field.holding.rows;
    plan.disk_bytes += saturating_product(survey.fields[field.surveyed].mean_row_bytes(), rows);
  }
  plan.disk_bytes = std::min(plan.disk_bytes, survey.file_bytes);
  allow_early_batches(spec, survey, plan);
  allow_warming(spec, survey, plan);
  return true;
}

}  // namespace stoker
