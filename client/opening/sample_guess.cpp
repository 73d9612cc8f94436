#include "client/opening/sample_guess.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

namespace stoker {
namespace {

constexpr std::uint64_t kMostChannels = 4;
constexpr std::uint64_t kLeastSide = 16;
constexpr std::uint64_t kLargestSideRatio = 8;
constexpr std::uint64_t kLargestWholeValues = 1 << 22;

using Others = std::span<const ArraySet* const>;

bool are_sides(std::span<const std::uint64_t> lengths) {
  const auto [least, most] = std::ranges::minmax(lengths);
  return least >= kLeastSide && most / kLargestSideRatio <= least;
}

// Something of another form that has its rows, as labels and rewards do.
bool has_row_mates(const ArraySet& bulk, Others others) {
  return std::ranges::any_of(others, [&](const ArraySet* other) {
    return axes_agree(bulk, 0, *other, 0) && !axes_agree(bulk, 0, *other, 0, 2);
  });
}

bool is_picture(const ArraySet& bulk) {
  const Shape shape = bulk.largest();
  if (shape.size() != 3) return false;
  return (shape[2] <= kMostChannels && are_sides(std::span(shape).first(2))) ||
         (shape[0] == 3 && !bulk.differs(0, 1) && are_sides(std::span(shape).last(2)) &&
          !bulk.family.empty());
}

// A stack of pictures has the same axes. But its pictures have one shape, and are stored whole.
bool is_volume(const ArraySet& bulk, Others others) {
  const std::size_t rank = bulk.rank();
  const Shape least = bulk.least();
  if (bulk.kind != ArraySet::Kind::kNumbers || (rank != 3 && rank != 4) ||
      !bulk.fact("has_dimensions").is_null() || has_row_mates(bulk, others)) {
    return false;
  }
  const std::size_t axis = first_volume_axis(bulk);
  if (rank == 4 && axis == 0 && least[3] > kMostChannels) return false;
  if (!are_sides(std::span(least).subspan(axis, 3))) return false;
  if (bulk.differs(axis + 1, axis + 3)) return rank == 3 || axis == 1 || least[3] != 3;
  const Json& chunks = bulk.fact("chunks");
  if (!chunks.is_array() || chunks.size() != rank) return false;
  const Shape chunk = chunks.get<Shape>();
  return chunk[axis] > 1 && chunk[axis + 1] < least[axis + 1] && chunk[axis + 2] < least[axis + 2];
}

const ArraySet* offsets_into(const ArraySet& bulk, Others others) {
  for (const ArraySet* other : others) {
    if (other->rank() != 1 || other->family != bulk.family || axes_agree(bulk, 0, *other, 0) ||
        other->arrays.size() != bulk.arrays.size()) {
      continue;
    }
    const Json& facts = *other->arrays.front().facts;
    if (facts.value("dtype", "").find("int") != std::string::npos &&
        facts.value("ascends", Json()) == Json{0, bulk.shape().front()}) {
      return other;
    }
  }
  return nullptr;
}

bool has_samples_last(const ArraySet& bulk, Others others) {
  const std::size_t last = bulk.rank() - 1;
  if (last == 0 || std::ranges::max(bulk.shape()) != bulk.shape().back()) return false;
  const auto with_first = std::ranges::count_if(
      others, [&](const ArraySet* other) { return axes_agree(bulk, 0, *other, 0); });
  const auto with_last = std::ranges::count_if(others, [&](const ArraySet* other) {
    const bool is_scale = other->fact("role") == "coordinate" ||
                          (!other->fact("ascends").is_null() &&
                           other->fact("dtype").get<std::string>().starts_with("float"));
    return other->rank() > 0 && !is_scale && axes_agree(bulk, last, *other, other->rank() - 1);
  });
  return with_last > with_first;
}

// Runs of a simulation: time is the second axis, and space follows.
bool has_time_second(const ArraySet& bulk, Others others) {
  return bulk.rank() >= 4 && !has_row_mates(bulk, others) &&
         std::ranges::any_of(others, [&](const ArraySet* other) {
           const std::string name = other->pattern.substr(other->pattern.rfind('/') + 1);
           return (name == "t" || name.starts_with("time")) && other->rank() == 1 &&
                  axes_agree(bulk, 1, *other, 0);
         });
}

// As a writer leaves them who starts another array when one is full.
bool are_blocks(const ArraySet& bulk) {
  std::map<std::uint64_t, std::size_t> with_rows;
  for (const ListedArray& array : bulk.arrays) ++with_rows[array.shape.front()];
  const std::size_t files = bulk.arrays.back().file - bulk.arrays.front().file + 1;
  const std::size_t full = with_rows.rbegin()->second;
  return with_rows.size() > 1 && full > files && full + files >= bulk.arrays.size();
}

// Whether the members of a family are episodes or blocks, and not samples.
bool members_have_rows(const ArraySet& bulk, Others others) {
  if (bulk.rank() == 0 || bulk.differs(1, bulk.rank())) return has_row_mates(bulk, others);
  const bool is_in_group = bulk.pattern != bulk.family;
  if (bulk.kind != ArraySet::Kind::kNumbers) return true;
  if (is_in_group && has_row_mates(bulk, others)) return true;
  const bool is_labelled = std::ranges::any_of(others, [&](const ArraySet* other) {
    return other->family.empty() && has_one_for_each(bulk, *other);
  });
  if (is_labelled || bulk.rank() == 1 || is_picture(bulk)) return false;
  if (element_count(bulk.largest()) > kLargestWholeValues || are_blocks(bulk)) return true;
  return bulk.differs(0, 1) && (is_in_group || bulk.rank() > 2);
}

}  // namespace

SampleGuess guess_sample(const ArraySet& bulk, std::span<const ArraySet* const> others) {
  using enum SampleGuess::Kind;
  if (bulk.rank() == 0) return {kWhole};
  if (const ArraySet* offsets = offsets_into(bulk, others)) return {kStretch, offsets};
  if (is_volume(bulk, others)) return {kBox};
  if (!bulk.family.empty() && !members_have_rows(bulk, others)) return {kWhole};
  if (bulk.family.empty() && bulk.arrays.size() > 1 && is_picture(bulk) &&
      !has_row_mates(bulk, others)) {
    return {kWhole};
  }
  if (has_time_second(bulk, others)) return {kStep};
  return {has_samples_last(bulk, others) ? kLastRow : kRow};
}

bool axes_agree(const ArraySet& bulk, std::size_t axis, const ArraySet& other,
                std::size_t other_axis, std::size_t count) {
  if (bulk.family != other.family || axis + count > bulk.rank() ||
      other_axis + count > other.rank()) {
    return false;
  }
  return std::ranges::equal(bulk.arrays, other.arrays, [&](const auto& ours, const auto& theirs) {
    return std::ranges::equal(std::span(ours.shape).subspan(axis, count),
                              std::span(theirs.shape).subspan(other_axis, count));
  });
}

bool has_one_for_each(const ArraySet& bulk, const ArraySet& other) {
  if (!other.family.empty()) {
    return std::ranges::equal(bulk.arrays, other.arrays, {}, &ListedArray::file,
                              &ListedArray::file);
  }
  std::size_t counted = 0;
  for (const ListedArray& array : other.arrays) {
    const std::size_t members =
        std::ranges::equal_range(bulk.arrays, array.file, {}, &ListedArray::file).size();
    if (array.shape.empty() || array.shape.front() != members) return false;
    counted += members;
  }
  return counted == bulk.arrays.size();
}

std::size_t first_volume_axis(const ArraySet& volumes) {
  return volumes.rank() == 4 && volumes.shape().front() <= kMostChannels ? 1 : 0;
}

}  // namespace stoker
