#include "client/opening/foreground.hpp"

#include <fmt/format.h>
#include <algorithm>
#include <cstring>
#include "common/error.hpp"
#include "common/plan/parts.hpp"
#include "common/plan/permutation.hpp"

namespace stoker {
namespace {

// Keeps the places whose hashes are lowest, so the result doesn't depend on their order.
class PlaceSampler {
 public:
  explicit PlaceSampler(std::size_t most) : most_(most) {}

  void add(std::uint64_t place) {
    const std::uint64_t hash = derive_key({place});
    if (hash > highest_) return;
    kept_.emplace_back(hash, place);
    if (kept_.size() >= 4 * most_) thin();
  }

  void move_to(std::vector<std::uint64_t>& places) {
    thin();
    for (const auto& [hash, place] : std::exchange(kept_, {})) places.push_back(place);
    highest_ = ~std::uint64_t{0};
  }

 private:
  void thin() {
    std::ranges::sort(kept_);
    kept_.erase(std::ranges::unique(kept_).begin(), kept_.end());
    if (kept_.size() < most_) return;
    kept_.resize(most_);
    highest_ = kept_.back().first;
  }

  std::size_t most_;
  std::uint64_t highest_ = ~std::uint64_t{0};
  std::vector<std::pair<std::uint64_t, std::uint64_t>> kept_;
};

std::uint64_t count_true(std::span<const std::byte> flags) {
  // The bytes of a word add up in its highest.
  std::uint64_t count = 0;
  for (std::size_t at = 0; at < flags.size(); at += sizeof count) {
    std::uint64_t word = 0;
    at + sizeof word <= flags.size() ? std::memcpy(&word, &flags[at], sizeof word)
                                     : std::memcpy(&word, &flags[at], flags.size() - at);
    count += word * 0x0101'0101'0101'0101 >> 56;
  }
  return count;
}

std::span<const std::byte> sample_in(const Batch& batch, std::size_t sample) {
  const std::size_t bytes = batch.fields[0].size() / batch.size();
  return batch.fields[0].subspan(sample * bytes, bytes);
}

// Of each value that is true, a line along the last cut axis at a time.
void add_places(std::span<const std::byte> flags, const FieldPlan& field, const Shape& box,
                Parts::Numbers dims, const Shape& corner, PlaceSampler& sampler) {
  const std::uint64_t inner = element_count(
      {field.shape.begin() + *field.holding.patch_axis + std::ssize(box), field.shape.end()});
  const std::uint64_t line_values = box.back() * inner;
  for (std::uint64_t line = 0; line * line_values < flags.size(); ++line) {
    const std::byte* values = &flags[line * line_values];
    if (std::memchr(values, 1, line_values) == nullptr) continue;
    std::uint64_t start = corner.back();
    std::uint64_t stride = dims.back();
    std::uint64_t rest = line;
    for (std::size_t axis = box.size() - 1; axis-- > 0; stride *= dims[axis])
      start += (corner[axis] + std::exchange(rest, rest / box[axis]) % box[axis]) * stride;
    for (std::uint64_t index = 0; index < line_values; ++index) {
      if (values[index] != std::byte{0}) sampler.add(start + (inner == 1 ? index : index / inner));
    }
  }
}

}  // namespace

FieldPlan plan_foreground(const Surveyed& stream, FieldSpec spec, std::uint32_t surveyed) {
  spec.steps = spec.steps.with_only<Columns>();
  spec.padding = {};
  FieldPlan field = plan_field(spec, stream.survey, surveyed, std::nullopt);
  if (!field.holding.patch_axis || dtype_kind(field.dtype) == NumberKind::kComplex) {
    throw SpecError(fmt::format(
        R"("foreground" needs real numbers that are cut into boxes, which "{}" doesn't have. Name the labels' dataset.)",
        spec.dataset));
  }
  field.product = Product::kNonzero;
  field.dtype = DType::kBool;
  return field;
}

RowSet boxes_with_foreground(const Surveyed& stream, const FieldPlan& field, const RowSet& rows,
                             ListRoom& room) {
  const double above = *stream.survey.patch->above;
  RowSet::Builder kept;
  room.make_pass({field}, rows, [&](const Batch& batch) {
    for (std::size_t sample = 0; sample < batch.size(); ++sample) {
      const std::span<const std::byte> flags = sample_in(batch, sample);
      if (static_cast<double>(count_true(flags)) / static_cast<double>(flags.size()) > above)
        kept.add(batch.indices[sample]);
    }
    room.require(kept.peak_bytes());
  });
  RowSet boxes = std::move(kept).finish();
  if (boxes.empty())
    throw DataError(fmt::format(
        R"(no box has more than {} of "foreground", so there is no sample. Lower "above".)",
        above));
  room.hold(boxes.bytes());
  return boxes;
}

std::vector<std::uint64_t> find_centres(const Surveyed& stream, const FieldPlan& field,
                                        const RowSet& rows, ListRoom& room) {
  constexpr std::uint64_t kCentresInAll = 1 << 21;
  const Patch tiling = stream.survey.patch->as_tiling();
  const PartList& list = stream.survey.parts;
  const Parts parts(list.starts, list.homes, list.dims, tiling);
  const Corners corners(tiling, parts, 0, {});
  PlaceSampler sampler(std::clamp<std::uint64_t>(kCentresInAll / parts.size(), 64, 8192));
  std::vector<std::uint64_t> centres(parts.size() + 1, parts.size() + 1);
  std::uint64_t part = 0;
  const auto go_on_to = [&](std::uint64_t next) {
    for (; part < next; ++part) {
      sampler.move_to(centres);
      centres[part + 1] = centres.size();
      room.require(2 * std::span(centres).size_bytes());
    }
  };
  Shape corner;
  const auto consume = [&](const Batch& batch) {
    for (std::size_t sample = 0; sample < batch.size(); ++sample) {
      go_on_to(parts.holding(batch.indices[sample]));
      corners.find(part, batch.indices[sample], 0, corner);
      add_places(sample_in(batch, sample), field, tiling.shape, parts.dims(part), corner, sampler);
    }
  };
  room.make_pass({field}, tiles_of(stream, rows), consume, /*is_tiled=*/true);
  go_on_to(parts.size());
  room.hold(std::span(centres).size_bytes());
  return centres;
}

}  // namespace stoker
