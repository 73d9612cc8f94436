// Which samples make a batch, and where in memory their rows are.
#pragma once

#include "common/plan/patch_order.hpp"
#include "common/shm/segment.hpp"
#include "loader_worker/read/field_reader.hpp"
#include "loader_worker/read/shared_loads.hpp"

namespace stoker {

// The cache and the two pools: decoded rows that all of a stream's workers share. The consumer
// orders the work so that nothing is read while it loads, nor loaded while it is read.
class Pools {
 public:
  // The arguments must outlive this.
  Pools(const Plan& plan, const Catalog& catalog, const SampleMap& samples, const Parts& parts,
        int segment, int first_shared_segment, Pulse& pulse);

  // Valid until the next call.
  const BatchOrder& batch(std::uint64_t number);
  // These three last until another pool of the same slot is asked for.
  std::span<const RowRun> runs(std::uint64_t pool) { return order_.pool(pool); }
  // With their places in a packed field's units. Those that don't fit are cut short.
  std::span<const RowRun> packed_runs(const FieldRows& field, std::uint64_t pool);
  const PatchOrder::Regions& regions(std::uint64_t pool) { return patch_order_->pool(pool); }
  SharedLoads& shared() { return shared_; }

  // A cached or listed field's rows, or a pooled field's rows in pool number `pool`.
  std::byte* rows_of(const FieldPlan& field, std::uint64_t pool) const;

  // These find nothing if it must be read from its file. `batch` has no places if it was taken.
  // `row` is the field's own, which for a pooled field lies near the sample's.
  HeldRows find_row(const FieldRows& field, std::uint64_t row, const BatchOrder& batch,
                    std::size_t sample);
  const Region* find_region(const FieldPlan& field, std::uint64_t part, const Shape& corner,
                            const BatchOrder& batch, std::size_t sample);
  std::byte* values_of(const FieldPlan& field, const Region& region, std::uint64_t pool) const;

  bool is_cache_ready = true;  // for the batch in hand

 private:
  struct PackedRuns {
    std::optional<std::uint64_t> pool;
    std::vector<RowRun> runs;
  };

  const Plan& plan_;
  const Catalog& catalog_;
  Mapping mapping_;
  SharedLoads shared_;
  SampleOrder order_;
  std::optional<PatchOrder> patch_order_;
  std::map<const FieldPlan*, std::array<PackedRuns, PoolPlan::kSlots>> packed_;
};

}  // namespace stoker
