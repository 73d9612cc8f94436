#include "common/plan/parts.hpp"

#include <fmt/format.h>
#include <cmath>
#include "common/error.hpp"
#include "common/plan/permutation.hpp"

namespace stoker {
namespace {

enum CornerPurpose : std::uint16_t { kAnyCorner = 0xc042, kCentredTurns, kCentre };

}  // namespace

std::uint64_t boxes_along(const Patch& patch, std::size_t axis, std::uint64_t extent) {
  if (extent <= patch.shape[axis]) return extent > 0 ? 1 : 0;
  return divide_up(extent - patch.shape[axis], patch.stride[axis]) + 1;
}

std::vector<std::uint64_t> box_starts(const Patch& patch, std::span<const std::uint64_t> dims) {
  constexpr std::uint64_t kMostBoxes = std::uint64_t{1} << 48;
  std::vector<std::uint64_t> starts{0};
  for (std::size_t first = 0; first < dims.size(); first += patch.shape.size()) {
    std::uint64_t boxes = 1;
    for (std::size_t axis = 0; axis < patch.shape.size(); ++axis)
      boxes = saturating_product(boxes, boxes_along(patch, axis, dims[first + axis]));
    if (boxes > 0 && patch.random > 0) boxes = patch.random;
    if (boxes > kMostBoxes - starts.back())
      throw SpecError(R"("patch" makes over 2^48 boxes. Raise its "stride".)");
    starts.push_back(starts.back() + boxes);
  }
  return starts;
}

Parts::Parts(Numbers starts, Numbers homes, Numbers dims, const std::optional<Patch>& patch)
    : starts_(starts), homes_(homes), dims_(dims) {
  if (!patch) return;
  axes_ = patch->shape.size();
  box_starts_ = std::make_shared<std::vector<std::uint64_t>>(box_starts(*patch, dims));
  starts_ = *box_starts_;
}

std::uint64_t Parts::volume(std::uint64_t part) const {
  std::uint64_t places = 1;
  for (const std::uint64_t extent : dims(part)) places = saturating_product(places, extent);
  return places;
}

// Turns are spread evenly from a random start, so that each part has its share to within one.
std::optional<std::uint64_t> Corners::centre_of(std::uint64_t part, std::uint64_t row,
                                                std::uint64_t pass) const {
  if (centres_.empty() || centres_[part] == centres_[part + 1]) return std::nullopt;
  const auto share = static_cast<__uint128_t>(std::llround(*patch_.share * 0x1p32));
  const __uint128_t turn = (row - parts_.rows(part).first) * share +
                           (derive_key({kCentredTurns, seed_, pass, part}) >> 32);
  if ((turn + share) >> 32 == turn >> 32) return std::nullopt;
  const std::uint64_t count = centres_[part + 1] - centres_[part];
  return centres_[centres_[part] + derive_key({kCentre, seed_, pass, row}) % count];
}

void Corners::find(std::uint64_t part, std::uint64_t row, std::uint64_t pass, Shape& corner) const {
  const Parts::Numbers dims = parts_.dims(part);
  std::optional<std::uint64_t> centre = centre_of(part, row, pass);
  std::uint64_t number = row - parts_.rows(part).first;
  corner.resize(dims.size());
  for (std::size_t axis = dims.size(); axis-- > 0;) {
    const std::uint64_t last = dims[axis] - std::min(dims[axis], patch_.shape[axis]);
    if (centre) {
      const std::uint64_t place = std::exchange(*centre, *centre / dims[axis]) % dims[axis];
      corner[axis] = std::min(place - std::min(place, patch_.shape[axis] / 2), last);
    } else if (patch_.random > 0) {
      corner[axis] = derive_key({kAnyCorner, seed_, pass, row, axis}) % (last + 1);
    } else {
      const std::uint64_t boxes = boxes_along(patch_, axis, dims[axis]);
      corner[axis] = std::exchange(number, number / boxes) % boxes * patch_.stride[axis];
      if (!patch_.is_tiling) corner[axis] = std::min(corner[axis], last);
    }
  }
}

std::string name_of_part(const Survey& survey, std::uint64_t part) {
  const std::vector<std::uint64_t>& homes = survey.parts.homes;
  const std::string& name = survey.homes[homes[part]].name;
  if (!survey.parts.is_by_axis) return name;
  return fmt::format("{}[{}]", name,
                     part - (std::ranges::lower_bound(homes, homes[part]) - homes.begin()));
}

const std::string& file_of_part(const Survey& survey, std::uint64_t part) {
  const auto& files = survey.home_files.empty() ? survey.files : survey.home_files;
  return files[survey.homes[survey.parts.homes[part]].file];
}

}  // namespace stoker
