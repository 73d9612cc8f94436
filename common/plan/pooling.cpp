#include "common/plan/pooling.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "common/arithmetic.hpp"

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
      : spec_(spec), survey_(survey), plan_(plan), share_(spec.memory_bytes / 2) {}

  bool plan() {
    choose_order();
    if (row_bytes(Access::kPooled) > 0) {
      find_leading_field(Access::kPooled);
      if (!(plan_.order == Order::kPooled ? size_shuffled_pools() : size_unshuffled_pools())) {
        return false;
      }
    } else {
      find_leading_field(Access::kByRow);
    }
    PoolPlan& pools = plan_.pools;
    pools.cache_bytes = place_fields(Access::kCached, plan_.samples);
    pools.bytes = place_fields(Access::kPooled, pools.rows);
    pools.cache_parts =
        std::min<std::uint64_t>(divide_up(pools.cache_bytes, kPartBytes), kMostCacheParts);
    pools.parts = std::min<std::uint64_t>(divide_up(pools.bytes, kPartBytes), kMostPoolParts);
    plan_.decodes_per_byte = decodes_per_byte();
    return true;
  }

 private:
  void choose_order() {
    if (spec_.shuffle == Shuffle::kOff) {
      plan_.order = Order::kUnshuffled;
      const auto is_decoded = [](const FieldSurvey& field) { return field.needs_decoding; };
      if (!cache_fields(share_, is_decoded)) {
        pool_fields(is_decoded, [](const FieldSurvey& field) { return field.chunk_rows > 1; });
      }
      return;
    }
    plan_.order = Order::kGlobal;
    const auto is_any = [](const FieldSurvey&) { return true; };
    const auto is_dear_by_row = [](const FieldSurvey& field) {
      return field.needs_decoding || field.row_bytes() < kSmallestReadBytes;
    };
    if (spec_.shuffle == Shuffle::kPooled) {
      if (cache_fields(share_, is_any)) return;  // one pool of everything is a global shuffle
    } else {
      cache_fields(share_, is_dear_by_row);
      if (spec_.shuffle == Shuffle::kGlobal || decodes_per_byte() <= 2) return;
    }
    plan_.order = Order::kPooled;
    pool_fields(is_dear_by_row, is_any);
  }

  // Caches the wanted fields that fit in `room`, smallest first. True if all do.
  template <typename Predicate>
  bool cache_fields(std::uint64_t room, Predicate is_wanted) {
    std::vector<std::size_t> by_size(plan_.fields.size());
    std::iota(by_size.begin(), by_size.end(), 0);
    std::ranges::stable_sort(by_size, {},
                             [&](std::size_t i) { return plan_.fields[i].row_bytes(); });
    bool all_fit = true;
    for (const std::size_t field : by_size) {
      plan_.fields[field].access = Access::kByRow;
      if (!is_wanted(survey_.fields[field])) continue;
      const std::uint64_t bytes = field_bytes(plan_.fields[field], plan_.samples);
      if (bytes <= room) {
        plan_.fields[field].access = Access::kCached;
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
    cache_fields(share_ / 8, is_cached);
    for (std::size_t field = 0; field < plan_.fields.size(); ++field) {
      if (plan_.fields[field].access == Access::kByRow && is_pooled(survey_.fields[field])) {
        plan_.fields[field].access = Access::kPooled;
      }
    }
  }

  void find_leading_field(Access access) {
    std::uint64_t highest_cost = 0;
    for (std::uint32_t field = 0; field < plan_.fields.size(); ++field) {
      const FieldSurvey& found = survey_.fields[field];
      const std::uint64_t cost = saturating_product(found.chunk_rows, found.row_bytes());
      if (plan_.fields[field].access == access && cost > highest_cost) {
        highest_cost = cost;
        plan_.pools.leading_field = field;
      }
    }
  }

  std::uint64_t chunk_rows() const { return survey_.fields[plan_.pools.leading_field].chunk_rows; }

  std::uint64_t most_pool_rows() {
    const std::uint64_t room =
        (share_ - place_fields(Access::kCached, plan_.samples)) / PoolPlan::kSlots;
    const std::uint64_t padding = kAlignment * plan_.fields.size();
    return room > padding ? (room - padding) / row_bytes(Access::kPooled) : 0;
  }

  bool size_unshuffled_pools() {
    const std::uint64_t most = most_pool_rows();
    if (most < plan_.batch_size) return false;
    const std::uint64_t wanted = std::max(
        plan_.batch_size, std::min(most, kUnshuffledPoolBytes / row_bytes(Access::kPooled)));
    std::uint64_t rows = round_up(wanted, chunk_rows());
    if (rows > most) rows = round_down(most, chunk_rows());
    if (rows < plan_.batch_size) rows = most;
    plan_.pools.rows = std::min(rows, plan_.samples);
    plan_.pools.count = divide_up(plan_.samples, rows);
    return true;
  }

  bool size_shuffled_pools() {
    PoolPlan& pools = plan_.pools;
    const std::uint64_t most_batches = most_pool_rows() / plan_.batch_size;
    if (most_batches == 0) return false;
    const std::uint64_t batches = divide_up(plan_.samples, plan_.batch_size);
    pools.count = divide_up(batches, most_batches);
    pools.rows = divide_up(batches, pools.count) * plan_.batch_size;

    std::uint64_t block =
        std::max<std::uint64_t>(1, pools.rows / spec_.mixing.value_or(kGoodMixing));
    if (!spec_.mixing) {
      const std::uint64_t efficient =
          std::max(divide_up(kBlockBytes, row_bytes(Access::kPooled)), plan_.samples / kMostBlocks);
      block = std::min(block, round_up(efficient, chunk_rows()));
      block = std::max(block, std::min(pools.rows, divide_up(chunk_rows(), kMostDecodesPerByte)));
    }
    pools.block_rows = block >= chunk_rows()
                           ? round_down(block, chunk_rows())
                           : divide_up(chunk_rows(), divide_up(chunk_rows(), block));
    pools.mixing = spec_.mixing.value_or(std::min(pools.rows / pools.block_rows, kMostBlocks));
    return true;
  }

  // Gives each field of one access its offset, and returns their size.
  std::uint64_t place_fields(Access access, std::uint64_t rows) {
    std::uint64_t bytes = 0;
    for (FieldPlan& field : plan_.fields) {
      if (field.access != access) continue;
      field.pool_offset = bytes;
      bytes += field_bytes(field, rows);
    }
    return bytes;
  }

  static std::uint64_t field_bytes(const FieldPlan& field, std::uint64_t rows) {
    return round_up(saturating_product(field.row_bytes(), rows), kAlignment);
  }

  std::uint64_t row_bytes(Access access) const {
    std::uint64_t bytes = 0;
    for (const FieldPlan& field : plan_.fields)
      bytes += field.access == access ? field.row_bytes() : 0;
    return bytes;
  }

  double decodes_per_byte() const {
    double decoded = 0;
    double delivered = 0;
    for (std::size_t field = 0; field < plan_.fields.size(); ++field) {
      const auto bytes = static_cast<double>(plan_.fields[field].row_bytes());
      const FieldSurvey& found = survey_.fields[field];
      delivered += bytes;
      if (plan_.fields[field].access == Access::kPooled) {
        const std::uint64_t run =
            plan_.order == Order::kPooled ? plan_.pools.block_rows : plan_.pools.rows;
        decoded += bytes * static_cast<double>(
                               divide_up(found.chunk_rows, std::max<std::uint64_t>(run, 1)));
      } else if (plan_.fields[field].access == Access::kByRow && plan_.order == Order::kGlobal) {
        decoded += static_cast<double>(found.row_cost_bytes);
      } else {
        decoded += bytes;
      }
    }
    return delivered > 0 ? decoded / delivered : 1;
  }

  const StreamSpec& spec_;
  const Survey& survey_;
  Plan& plan_;
  std::uint64_t share_;
};

}  // namespace

bool plan_pools(const StreamSpec& spec, const Survey& survey, Plan& plan) {
  return PoolPlanner(spec, survey, plan).plan();
}

}  // namespace stoker
