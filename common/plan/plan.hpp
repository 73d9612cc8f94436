// How a stream is read: in what order, through which memory, by how many workers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/spec/dtype.hpp"

namespace stoker {

enum class Order : std::uint8_t { kUnshuffled, kGlobal, kPooled };

enum class Access : std::uint8_t {
  kByRow,   // read from the file for each batch
  kCached,  // decoded once, and kept
  kPooled,  // decoded a pool at a time
};

// How stored values become those of a batch.
struct Conversion {
  DType from = DType::kFloat32;
  DType to = DType::kFloat32;
  bool has_arithmetic = false;
  double scale = 1;
  double offset = 0;

  bool is_copy() const { return from == to && !has_arithmetic; }
};

struct FieldPlan {
  std::string name;
  Conversion conversion;
  Shape shape;  // of one sample, as delivered
  Access access = Access::kByRow;
  std::uint64_t pool_offset = 0;    // in the cache, or in each pool
  std::uint64_t buffer_offset = 0;  // in each buffer of the ring

  std::uint64_t row_bytes() const {
    return saturating_product(element_count(shape), dtype_size(conversion.from));
  }
  std::uint64_t sample_bytes() const {
    return saturating_product(element_count(shape), dtype_size(conversion.to));
  }
};

// The pool segment holds the cache, then two pools: one serves batches while the next loads.
struct PoolPlan {
  static constexpr std::uint64_t kSlots = 2;

  std::uint64_t cache_bytes = 0;
  std::uint32_t cache_parts = 0;  // loads that fill it

  std::uint64_t count = 0;  // pools in a pass; 0 if no field is pooled
  std::uint64_t rows = 0;   // the most that one holds
  std::uint64_t bytes = 0;
  std::uint32_t parts = 0;

  // Under Order::kPooled, a pool has a block from each of `mixing` stretches of the data. Blocks
  // follow the chunks of field `leading_field`.
  std::uint64_t block_rows = 0;
  std::uint32_t mixing = 0;
  std::uint32_t leading_field = 0;

  std::uint64_t slot_offset(std::uint64_t pool) const {
    return cache_bytes + pool % kSlots * bytes;
  }
  std::uint64_t segment_bytes() const { return cache_bytes + kSlots * bytes; }
};

struct Plan {
  // These decide the batches. They depend on the files and the keys, never on the machine.
  Order order = Order::kGlobal;
  std::uint64_t seed = 0;
  std::uint64_t samples = 0;
  std::uint64_t batch_size = 0;  // at most `samples`
  bool drop_last = false;
  std::uint64_t steps_per_epoch = 0;
  std::vector<FieldPlan> fields;
  PoolPlan pools;

  // These decide only the speed.
  std::uint32_t workers = 1;
  std::uint32_t prefetch = 0;  // 0: a batch is read when it is asked for
  std::uint32_t buffers = 0;
  std::uint64_t buffer_bytes = 0;    // a buffer starts with its samples' row numbers
  std::uint64_t mappable_bytes = 0;  // of files, by each worker: page tables count as memory
  std::uint64_t disk_bytes = 0;      // read in each pass, at most
  std::uint64_t memory_bytes = 0;    // the most that all this takes
  double decodes_per_byte = 1;       // bytes read or decoded for each byte delivered

  std::vector<std::string> warnings;
};

// "unshuffled", "global, row by row", "global, cached" or "pooled".
std::string_view plan_name(const Plan& plan);
std::string_view access_name(Access access);

}  // namespace stoker
