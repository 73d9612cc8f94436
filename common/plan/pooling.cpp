#include "common/plan/pooling.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "common/arithmetic.hpp"
#include "common/plan/patch_pooling.hpp"
#include "common/plan/schedule.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kAlignment = 64;
constexpr std::uint64_t kPartBytes = 2 * kMiB;   // a load this small delays no batch for long
constexpr std::uint64_t kBlockBytes = 1 * kMiB;  // enough to be worth a disk's seek
constexpr std::uint64_t kUnshuffledPoolBytes = 32 * kMiB;
constexpr std::uint64_t kMostBlocks = 1 << 18;  // each worker keeps a list of them

class PoolPlanner {
 public:
  PoolPlanner(const StreamSpec& spec, const Survey& survey, Plan& plan)
      : spec_(spec),
        survey_(survey),
        plan_(plan),
        pools_(plan.pools),
        window_(plan.samples.window),
        share_(spec.memory_bytes / 2),
        rows_per_sample_(plan.samples.is_weighted ? window_.span()
                                                  : std::min(window_.stride, window_.span())) {}

  bool plan() {
    place_fields_without_rows();
    if (plan_.patch) {
      plan_patch_pools(spec_, survey_, share_ - pools_.cache_bytes, plan_);
    } else if (!plan_rows()) {
      return false;
    }
    pools_.cache_parts =
        std::min<std::uint64_t>(divide_up(pools_.cache_bytes, kPartBytes), kMostCacheParts);
    pools_.parts = std::min<std::uint64_t>(divide_up(pools_.bytes, kPartBytes), kMostPoolParts);
    return true;
  }

 private:
  static bool has_rows(const FieldPlan& field) {
    return field.holding.grain == Grain::kRow && field.holding.is_in_files();
  }

  // Every row of a part wants its part's values, so they come first.
  void place_fields_without_rows() {
    for (FieldPlan& field : plan_.fields) {
      if (has_rows(field) || field.holding.patch_axis) continue;
      field.access = field.holding.is_in_files() ? Access::kByRow : Access::kGiven;
      const std::uint64_t bytes = field_bytes(field, Access::kCached, field.holding.rows);
      if (field.access == Access::kGiven || bytes > share_ / 2 - pools_.cache_bytes) continue;
      field.access = Access::kCached;
      field.cached_rows = {0, field.holding.rows};
      field.held_bytes = bytes;
      field.pool_offset = std::exchange(pools_.cache_bytes, pools_.cache_bytes + bytes);
    }
  }

  bool plan_rows() {
    choose_order();
    const bool has_pools = row_bytes(Access::kPooled) > 0;
    find_leading_field(has_pools ? Access::kPooled : Access::kByRow);
    pools_.cache_bytes = place_fields(Access::kCached, pools_.cache_bytes, plan_.samples.rows());
    if (has_pools && !size_pools()) return false;
    pools_.bytes = place_fields(Access::kPooled, 0, pools_.rows);
    plan_.decodes_per_byte = decodes_per_byte();
    return true;
  }

  const FieldSurvey& found(const FieldPlan& field) const { return survey_.fields[field.surveyed]; }

  void choose_order() {
    // Overlapping windows would read each row again and again.
    const bool overlaps = window_.stride < window_.span();
    if (spec_.shuffle == Shuffle::kOff) {
      plan_.order = Order::kUnshuffled;
      const auto is_dear = [&](const FieldSurvey& field) {
        return field.needs_decoding || overlaps;
      };
      if (!cache_fields(spec_.is_single_pass ? share_ / 64 : share_, is_dear)) {
        pool_fields(is_dear,
                    [&](const FieldSurvey& field) { return field.chunk_rows > 1 || overlaps; });
      }
      return;
    }
    plan_.order = Order::kGlobal;
    const auto is_any = [](const FieldSurvey&) { return true; };
    const auto is_dear = [&](const FieldSurvey& field) {
      return field.needs_decoding || overlaps || field.mean_row_bytes() < kSmallestReadBytes;
    };
    if (spec_.shuffle == Shuffle::kPooled) {
      if (cache_fields(share_, is_any)) return;  // one pool of everything is a global shuffle
    } else {
      cache_fields(share_, is_dear);
      if (spec_.shuffle == Shuffle::kGlobal || decodes_per_byte() <= 2) return;
    }
    plan_.order = Order::kPooled;
    pool_fields(is_dear, is_any);
  }

  // Caches the wanted fields that fit in `room`, smallest first. True if all do.
  template <typename Predicate>
  bool cache_fields(std::uint64_t room, Predicate is_wanted) {
    std::vector<std::size_t> by_size(plan_.fields.size());
    std::iota(by_size.begin(), by_size.end(), 0);
    std::ranges::stable_sort(
        by_size, {}, [&](std::size_t i) { return found(plan_.fields[i]).mean_row_bytes(); });
    room = std::min(room, share_ - pools_.cache_bytes);
    bool all_fit = true;
    for (const std::size_t index : by_size) {
      FieldPlan& field = plan_.fields[index];
      if (!has_rows(field)) continue;
      field.access = Access::kByRow;
      if (!is_wanted(found(field))) continue;
      const std::uint64_t bytes = field_bytes(field, Access::kCached, plan_.samples.rows());
      if (bytes <= room) {
        field.access = Access::kCached;
        room -= bytes;
      } else {
        all_fit = false;
      }
    }
    return all_fit;
  }

  // Small fields stay cached beside the pools, since their chunks are often far taller.
  template <typename Cached, typename Pooled>
  void pool_fields(Cached is_cached, Pooled is_pooled) {
    cache_fields(spec_.is_single_pass ? share_ / 64 : share_ / 8, is_cached);
    for (FieldPlan& field : plan_.fields) {
      if (has_rows(field) && field.access == Access::kByRow && is_pooled(found(field)))
        field.access = Access::kPooled;
    }
  }

  void find_leading_field(Access access) {
    std::uint64_t highest_cost = 0;
    for (std::uint32_t index = 0; index < plan_.fields.size(); ++index) {
      const FieldPlan& field = plan_.fields[index];
      const std::uint64_t cost =
          saturating_product(found(field).chunk_rows, found(field).mean_row_bytes());
      if (field.access == access && cost > highest_cost) {
        highest_cost = cost;
        pools_.leading_field = index;
      }
    }
  }

  std::uint64_t chunk_rows() const { return found(plan_.fields[pools_.leading_field]).chunk_rows; }

  // Tries ever fewer samples, until their rows fit, with the overhang of every run, and each worker
  // can afford its list of the runs.
  bool size_pools() {
    const std::uint64_t room = (share_ - pools_.cache_bytes) / PoolPlan::kSlots;
    const std::uint64_t most_rows =
        (room - std::min(room, kAlignment * plan_.fields.size())) / row_bytes(Access::kPooled);
    for (std::uint64_t most = most_rows / rows_per_sample_; most >= plan_.batch_size;
         most -= divide_up(most, 16)) {
      bound_rows(plan_.order == Order::kPooled ? shape_shuffled_pools(most)
                                               : shape_unshuffled_pools(most));
      if (pools_.rows <= most_rows && pools_.runs * kBytesPerPoolRun <= spec_.memory_bytes / 16)
        return true;
    }
    return false;
  }

  // Both of these return into how many separate ranges of samples a pool may fall.
  std::uint64_t shape_unshuffled_pools(std::uint64_t most) {
    const std::uint64_t wanted =
        kUnshuffledPoolBytes / row_bytes(Access::kPooled) / rows_per_sample_;
    std::uint64_t samples =
        round_up(std::max(plan_.batch_size, std::min(most, wanted)), chunk_rows());
    if (samples > most) samples = round_down(most, chunk_rows());
    if (samples < plan_.batch_size) samples = most;
    pools_.samples = samples;
    const bool follows_chunks = samples % chunk_rows() == 0 && window_.stride == 1;
    pools_.phase =
        follows_chunks ? (plan_.samples.first_row + rank_positions(plan_).first) % chunk_rows() : 0;
    pools_.count = divide_up(largest_share(plan_) + pools_.phase, samples);
    return 1;
  }

  std::uint64_t shape_shuffled_pools(std::uint64_t most) {
    const std::uint64_t batches = divide_up(largest_share(plan_), plan_.batch_size);
    pools_.count = divide_up(batches, most / plan_.batch_size);
    pools_.samples = divide_up(batches, pools_.count) * plan_.batch_size;

    // The rows of the file that a pool's samples start in, were they all together.
    const std::uint64_t reach = saturating_product(pools_.samples, window_.stride);
    std::uint64_t block = std::max<std::uint64_t>(1, reach / spec_.mixing.value_or(kGoodMixing));
    if (!spec_.mixing) {
      const std::uint64_t efficient =
          std::max({divide_up(kBlockBytes, row_bytes(Access::kPooled)),
                    plan_.samples.rows() / kMostBlocks, 16 * (window_.span() - 1)});
      block = std::min(block, round_up(efficient, chunk_rows()));
      block = std::max(block, std::min(reach, divide_up(chunk_rows(), kMostDecodesPerByte)));
    }
    pools_.block_rows = block >= chunk_rows()
                            ? round_down(block, chunk_rows())
                            : divide_up(chunk_rows(), divide_up(chunk_rows(), block));
    pools_.mixing = spec_.mixing.value_or(std::min(reach / pools_.block_rows, kMostBlocks));
    // Every block costs a window's overhang, so nearly empty ones must not be able to fill a pool.
    if (window_.span() > rows_per_sample_)
      pools_.least_block_samples = divide_up(pools_.block_rows, 2 * window_.stride);
    const bool is_dense = plan_.samples.runs == 1 && !plan_.samples.is_weighted;
    const std::uint64_t blocks = 2 * (is_dense ? reach : plan_.samples.rows()) / pools_.block_rows +
                                 survey_.series_starts.size();
    // The first and the last sample's blocks may be short, as may those where a pool is cut.
    return std::min(pools_.samples / pools_.least_block_samples, blocks) + 5;
  }

  void bound_rows(std::uint64_t ranges) {
    const std::uint64_t samples = std::min(pools_.samples, largest_share(plan_));
    const std::uint64_t breaks =
        std::min(plan_.samples.runs - 1,
                 plan_.samples.most_breaks * (samples / SampleSummary::kStretch + 2 * ranges));
    const bool is_scattered = plan_.samples.is_weighted || window_.stride > window_.span();
    pools_.runs = is_scattered ? samples : std::min(samples, ranges + breaks);
    pools_.rows = samples * rows_per_sample_ +
                  saturating_product(pools_.runs, window_.span() - rows_per_sample_);
  }

  // Gives each field of one access its offset from `start` on, and returns their end.
  std::uint64_t place_fields(Access access, std::uint64_t start, std::uint64_t rows) {
    for (FieldPlan& field : plan_.fields) {
      if (field.access != access || !has_rows(field)) continue;
      field.pool_offset = start;
      field.cached_rows = {plan_.samples.first_row, plan_.samples.end_row};
      field.capacity = capacity(field.holding, access, rows);
      field.held_bytes = field_bytes(field, access, rows);
      start += field.held_bytes;
    }
    return start;
  }

  // A pool has room for rows somewhat above the mean. Those beyond it are read by themselves.
  static std::uint64_t capacity(const Holding& holding, Access access, std::uint64_t rows) {
    if (access == Access::kCached)
      return std::min(holding.units, saturating_product(rows, holding.most_units));
    return saturating_product(rows,
                              std::min(holding.most_units, divide_up(5 * holding.mean_units(), 4)));
  }

  static std::uint64_t exact_bytes(const FieldPlan& field, Access access, std::uint64_t rows) {
    return field.holding.is_packed()
               ? field.holding.packed_bytes(capacity(field.holding, access, rows))
               : saturating_product(field.row_bytes(), rows);
  }

  static std::uint64_t field_bytes(const FieldPlan& field, Access access, std::uint64_t rows) {
    return round_up(std::min(exact_bytes(field, access, rows), std::uint64_t{1} << 62), kAlignment);
  }

  std::uint64_t row_bytes(Access access) const {
    std::uint64_t bytes = 0;
    for (const FieldPlan& field : plan_.fields)
      bytes += field.access == access ? exact_bytes(field, access, 1) : 0;
    return bytes;
  }

  // What each sample makes the workers read or decode of a field.
  double cost_of(const FieldPlan& field) const {
    const auto row_bytes = static_cast<double>(found(field).mean_row_bytes());
    const auto needed = row_bytes * static_cast<double>(std::min(window_.stride, window_.span()));
    if (field.access == Access::kPooled) {
      const std::uint64_t run = std::max<std::uint64_t>(
          1, plan_.order == Order::kPooled ? pools_.block_rows : pools_.samples * window_.stride);
      const std::uint64_t chunk_rows = found(field).chunk_rows;
      if (field.holding.is_packed() && field.holding.form != Form::kByArray)
        return needed * (1 + static_cast<double>(chunk_rows) /
                                 static_cast<double>(kChunksInListBlock * run));
      return needed * static_cast<double>(divide_up(chunk_rows, run));
    }
    if (field.access == Access::kCached || plan_.order != Order::kGlobal) return needed;
    return static_cast<double>(found(field).row_cost_bytes) +
           row_bytes * static_cast<double>(field.selection.extent - 1);
  }

  double decodes_per_byte() const {
    double decoded = 0;
    double needed = 0;
    for (const FieldPlan& field : plan_.fields) {
      if (!has_rows(field)) continue;
      decoded += cost_of(field);
      needed += static_cast<double>(found(field).mean_row_bytes()) *
                static_cast<double>(std::min(window_.stride, window_.span()));
    }
    return needed > 0 ? decoded / needed : 1;
  }

  const StreamSpec& spec_;
  const Survey& survey_;
  Plan& plan_;
  PoolPlan& pools_;
  Window window_;
  std::uint64_t share_;
  std::uint64_t rows_per_sample_;  // that a pool needs, besides the overhang of each run
};

}  // namespace

bool plan_pools(const StreamSpec& spec, const Survey& survey, Plan& plan) {
  return PoolPlanner(spec, survey, plan).plan();
}

}  // namespace stoker
