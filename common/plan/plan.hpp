// How a stream is read: in what order, through which memory, by how many workers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/plan/field_plan.hpp"
#include "common/plan/sample_map.hpp"

namespace stoker {

// How far "auto" may grow on few cores: a disk that is slow to answer gains from more workers.
inline constexpr std::uint32_t kLeastAutoCeiling = 8;

enum class Order : std::uint8_t { kUnshuffled, kGlobal, kPooled };

// The pool segment holds the cache, then two pools: one serves batches while the next loads.
struct PoolPlan {
  static constexpr std::uint64_t kSlots = 2;

  std::uint64_t cache_bytes = 0;  // for the rows from the first sample's to the last's
  std::uint32_t cache_parts = 0;  // loads that fill it

  std::uint64_t count = 0;    // pools in a pass; 0 if no field is pooled
  std::uint64_t samples = 0;  // the most that one serves
  std::uint64_t rows = 0;     // the most that they need
  std::uint64_t runs = 0;     // and in how many separate runs
  std::uint64_t bytes = 0;
  std::uint32_t parts = 0;
  std::uint64_t phase = 0;  // unshuffled, the first is so many samples short, to end with a chunk

  // Under Order::kPooled, a pool has a block from each of `mixing` stretches of the data. Blocks
  // follow the chunks of field `leading_field`, and are joined to have `least_block_samples`.
  std::uint64_t block_rows = 0;
  std::uint64_t least_block_samples = 1;
  std::uint32_t mixing = 0;
  std::uint32_t leading_field = 0;

  // Under `patch`, a block is the boxes whose corners lie in one region of this shape, `rows`
  // counts places along the axes that are cut, and `box_cost` is those that one box alone decodes.
  Shape region;
  std::uint64_t box_cost = 0;

  // Only for speed: a pool keeps for the next the region that it ends in, or up to so many rows.
  bool carries_over = false;
  std::uint64_t carried_rows = 0;

  std::uint64_t slot_offset(std::uint64_t pool) const {
    return cache_bytes + pool % kSlots * bytes;
  }
  std::uint64_t segment_bytes() const { return cache_bytes + kSlots * bytes; }
};

struct Plan {
  // These decide the batches. They depend on the files and the keys, never on the machine.
  Order order = Order::kGlobal;
  std::uint64_t seed = 0;
  SampleSummary samples;
  std::uint64_t batch_size = 0;  // at most a rank's share of the samples
  bool drop_last = false;
  std::uint32_t rank = 0;
  std::uint32_t world_size = 1;
  bool pad = true;
  std::uint64_t steps_per_epoch = 0;
  std::optional<Patch> patch;
  std::vector<FieldPlan> fields;  // the delivered ones, then those that their `where` reads
  std::uint32_t validity_fields = 0;
  PoolPlan pools;

  // These decide only the speed.
  std::uint32_t workers = 1;
  std::uint32_t prefetch = 0;  // 0: a batch is read when it is asked for
  // The daemon may change those two. These are how far `memory` and the ring let it go.
  bool are_workers_auto = false;
  bool is_prefetch_auto = false;
  std::uint32_t most_auto_workers = 1;
  std::uint32_t most_workers = 1;
  std::uint32_t most_prefetch = 0;
  std::uint32_t sharer = 0;       // its number among the streams that share cached fields
  std::uint32_t batch_parts = 1;  // for as many workers to fill together
  std::uint64_t bytes_staged_together =
      0;  // of samples that are read, and then padded; and one more
  std::uint32_t buffers = 0;
  std::uint64_t buffer_bytes = 0;    // a buffer starts with its samples' row numbers
  std::uint64_t mappable_bytes = 0;  // of files, by each worker: page tables count as memory
  std::uint64_t distant_bytes = 0;   // each worker's room for reads, if the files are distant
  std::uint64_t disk_bytes = 0;      // that passes read again and again, at most
  std::uint64_t memory_bytes = 0;    // the most that all this takes
  std::uint64_t early_batches = 0;   // read from the files while the cache loads, at most
  std::uint32_t warming_parts = 0;   // loads that fill the page cache, if it is cold
  double decodes_per_byte = 1;       // bytes read or decoded for each byte that is needed

  std::vector<std::string> warnings;

  std::span<const FieldPlan> delivered() const {
    return std::span(fields).first(fields.size() - validity_fields);
  }
};

// "unshuffled", "global, row by row", "global, cached" or "pooled".
std::string_view plan_name(const Plan& plan);
std::string_view access_name(Access access);

}  // namespace stoker
