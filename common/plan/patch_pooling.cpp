#include "common/plan/patch_pooling.hpp"

#include <algorithm>
#include <cmath>
#include "common/plan/parts.hpp"
#include "common/plan/pooling.hpp"
#include "common/plan/schedule.hpp"

namespace stoker {
namespace {

// Each worker lists a pool's samples.
constexpr std::uint64_t kMostPoolBoxes = 1 << 17;
constexpr std::uint64_t kUnshuffledRegionsBytes = 32 * kMiB;
// Regions overlap, so more of them in a pool mean more decoding. Mixing gives way beyond this.
constexpr double kGoodDecodes = 1.25;

double real(std::uint64_t count) {
  return static_cast<double>(count);
}

class PatchPlanner {
 public:
  PatchPlanner(const StreamSpec& spec, const Survey& survey, std::uint64_t room, Plan& plan)
      : spec_(spec),
        plan_(plan),
        pools_(plan.pools),
        patch_(*plan.patch),
        parts_(survey.parts.starts, survey.parts.homes, survey.parts.dims, plan.patch),
        used_{parts_.holding(plan.samples.first_row), parts_.holding(plan.samples.end_row - 1) + 1},
        largest_(patch_.shape.size(), 1),
        room_(room) {
    std::uint64_t costliest = 0;
    for (FieldPlan& field : plan.fields) {
      if (!field.holding.patch_axis) continue;
      const std::uint64_t bytes = field.bytes_at_place(patch_);
      const FieldSurvey& found = survey.fields[field.surveyed];
      place_bytes_ += bytes;
      is_decoded_ |= found.needs_decoding;
      if (const std::uint64_t cost = saturating_product(bytes, element_count(found.patch_chunk));
          cost >= costliest) {
        costliest = cost;
        chunk_ = found.patch_chunk;
        pools_.leading_field = &field - plan.fields.data();
      }
    }
    for (std::uint64_t part = used_.first; part < used_.end; ++part) {
      volume_ += real(parts_.volume(part));
      for (std::size_t axis = 0; axis < largest_.size(); ++axis)
        largest_[axis] = std::max(largest_[axis], parts_.dims(part)[axis]);
    }
    room_ -= std::min<std::uint64_t>(room_, 2 * kAlignedBytes * plan.fields.size());
  }

  void plan() {
    plan_.order = spec_.shuffle == Shuffle::kOff ? Order::kUnshuffled : Order::kGlobal;
    if (place_bytes_ == 0) return;
    pools_.box_cost = cost_of_box();
    // How often each value would be decoded, were each box read by itself.
    const double decodes = real(pools_.box_cost) * real(plan_.samples.count) /
                           real(std::max<std::uint64_t>(plan_.samples.volume, 1));
    const double waste = real(pools_.box_cost) / real(element_count(patch_.shape));
    const bool is_asked = spec_.shuffle == Shuffle::kPooled;
    const bool fits =
        volume_ * real(place_bytes_) <= real(spec_.is_single_pass ? room_ / 64 : room_);
    if (fits && (is_asked || is_decoded_ || decodes > 2)) return cache();
    plan_.decodes_per_byte = std::max(1.0, std::min(waste, std::max(decodes, 1.0)));
    if (spec_.shuffle == Shuffle::kGlobal || (!is_asked && decodes <= (is_decoded_ ? 1.5 : 2)))
      return;
    if (spec_.shuffle != Shuffle::kOff) plan_.order = Order::kPooled;
    pool();
  }

 private:
  static constexpr std::uint64_t kAlignedBytes = 64;

  bool follows_chunks(std::size_t axis) const {
    return patch_.random == 0 && patch_.stride[axis] % chunk_[axis] == 0;
  }

  std::uint64_t cost_of_box() const {
    Shape decoded(largest_.size());
    for (std::size_t axis = 0; axis < decoded.size(); ++axis) {
      const std::uint64_t box = patch_.shape[axis];
      decoded[axis] = std::min(largest_[axis], follows_chunks(axis) ? round_up(box, chunk_[axis])
                                                                    : box + chunk_[axis] - 1);
    }
    return element_count(decoded);
  }

  std::uint64_t place_fields(Access access, std::uint64_t start, std::uint64_t places) {
    for (FieldPlan& field : plan_.fields) {
      if (!field.holding.patch_axis) continue;
      field.access = access;
      field.cached_rows = used_;
      field.pool_offset = start;
      field.held_bytes = round_up(places * field.bytes_at_place(patch_), kAlignedBytes);
      start += field.held_bytes;
    }
    return start;
  }

  void cache() {
    pools_.cache_bytes =
        place_fields(Access::kCached, pools_.cache_bytes, static_cast<std::uint64_t>(volume_));
  }

  // Regions start at multiples of this, and reach so much beyond their last corner's step.
  std::uint64_t step(std::size_t axis) const {
    return follows_chunks(axis) ? patch_.stride[axis] : chunk_[axis];
  }
  std::uint64_t overhang(std::size_t axis) const {
    return patch_.shape[axis] -
           std::min(patch_.shape[axis], follows_chunks(axis) ? patch_.stride[axis] : 1);
  }

  double places_in(const Shape& region) const {
    double places = 1;
    for (std::size_t axis = 0; axis < region.size(); ++axis)
      places *= real(std::min(region[axis] + overhang(axis), largest_[axis]));
    return places;
  }

  // The shape with least overhang that takes at most so many places.
  Shape region_within(double places) const {
    Shape region = largest_;
    while (places_in(region) > places) {
      const auto slack = [&](std::size_t axis) {
        return region[axis] == 1 ? 0 : real(region[axis]) / real(overhang(axis) + step(axis));
      };
      std::size_t best = 0;
      for (std::size_t axis = 1; axis < region.size(); ++axis)
        best = slack(axis) > slack(best) ? axis : best;
      if (region[best] == 1) break;
      const std::uint64_t less = region[best] - divide_up(region[best], 8);
      region[best] = less >= step(best) ? round_down(less, step(best)) : less;
    }
    return region;
  }

  struct Tally {
    double decoded = 0;  // places
    double regions = 0;
    double runs = 0;  // of boxes in one region
  };

  Tally tally(const Shape& region) const {
    Tally all;
    for (std::uint64_t part = used_.first; part < used_.end; ++part) {
      Tally own{1, 1, real(parts_.rows(part).size())};
      for (std::size_t axis = 0; axis < region.size(); ++axis) {
        const std::uint64_t extent = parts_.dims(part)[axis];
        const std::uint64_t cuts = (extent - std::min(extent, patch_.shape[axis])) / region[axis];
        const std::uint64_t again = round_up(
            overhang(axis) + (region[axis] % step(axis) == 0 ? 0 : chunk_[axis]), chunk_[axis]);
        own.decoded *= real(extent) + real(cuts) * real(again);
        own.regions *= real(cuts + 1);
        if (axis + 1 == region.size() && patch_.random == 0 && extent > 0)
          own.runs *= real(cuts + 2) / real(boxes_along(patch_, axis, extent));
      }
      all = {all.decoded + own.decoded, all.regions + own.regions,
             all.runs + (own.regions > 1 ? own.runs : 1)};
    }
    return all;
  }

  // A pool may start and end within a region, so it has room for one more than it mixes.
  void choose_region(double places) {
    for (const std::uint32_t mixing : {kGoodMixing, 12U, 8U, 6U, 4U}) {
      const std::uint32_t wanted =
          plan_.order == Order::kPooled ? spec_.mixing.value_or(mixing) : 1;
      pools_.region = region_within(places / (wanted + 1));
      if (tally(pools_.region).decoded <= kGoodDecodes * volume_) return;
    }
  }

  void pool() {
    double places = std::min(real(room_ / PoolPlan::kSlots / place_bytes_), 2 * volume_);
    if (plan_.order == Order::kUnshuffled)
      places = std::min(
          places, std::max(real(kUnshuffledRegionsBytes / place_bytes_), 2 * places_in(largest_)));
    choose_region(places);
    const Tally all = tally(pools_.region);
    const double share_used = real(plan_.samples.volume) / volume_;
    const double places_a_sample = all.decoded * share_used / real(plan_.samples.count);
    const double wanted = (places - places_in(pools_.region)) / places_a_sample;
    const auto most = static_cast<std::uint64_t>(std::clamp(wanted, 1.0, real(kMostPoolBoxes)));
    const std::uint64_t batches = divide_up(largest_share(plan_), plan_.batch_size);
    pools_.count = divide_up(batches, std::max<std::uint64_t>(most / plan_.batch_size, 1));
    pools_.samples = divide_up(batches, pools_.count) * plan_.batch_size;
    pools_.rows = static_cast<std::uint64_t>(places);
    pools_.bytes = std::max(place_fields(Access::kPooled, 0, pools_.rows), kAlignedBytes);

    const double samples = real(pools_.samples);
    pools_.block_rows =
        divide_up(std::max(kMostPoolBoxes, pools_.samples), spec_.mixing.value_or(kGoodMixing));
    const double block =
        std::min(real(plan_.samples.count) / (all.regions * share_used), real(pools_.block_rows));
    pools_.mixing =
        static_cast<std::uint32_t>(std::clamp(std::round(samples / block), 1.0, samples));
    // As kBytesPerPoolRun counts them: a pass's runs, and two pools' regions and rows.
    pools_.runs = static_cast<std::uint64_t>(
        std::min(all.runs + 4 * std::min(samples, all.regions) + samples / 4, 0x1p48));
    plan_.decodes_per_byte =
        all.decoded / volume_ * (patch_.random > 0 ? 1 + 1.0 / pools_.mixing : 1);
  }

  const StreamSpec& spec_;
  Plan& plan_;
  PoolPlan& pools_;
  const Patch& patch_;
  Parts parts_;
  RowRange used_;  // from the first sample's part to the last's
  Shape largest_;
  std::uint64_t room_;
  Shape chunk_;
  double volume_ = 0;
  std::uint64_t place_bytes_ = 0;
  bool is_decoded_ = false;
};

}  // namespace

void plan_patch_pools(const StreamSpec& spec, const Survey& survey, std::uint64_t room,
                      Plan& plan) {
  PatchPlanner(spec, survey, room, plan).plan();
}

}  // namespace stoker
