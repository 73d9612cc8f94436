#include "common/plan/labels.hpp"

#include <bit>

namespace stoker {
namespace {

constexpr std::uint64_t kNan = ~std::uint64_t{0};

std::uint64_t label_of_float(std::uint64_t bits, unsigned width, std::uint64_t infinity) {
  const std::uint64_t magnitude = bits & ((std::uint64_t{1} << (width - 1)) - 1);
  if (magnitude > infinity) return kNan;
  return magnitude == 0 ? 0 : bits;
}

}  // namespace

std::uint64_t label_of(std::uint64_t bits, DType dtype) {
  constexpr std::uint64_t kFloat32Infinity = 0x7f80'0000;
  if (dtype == DType::kBool) return bits != 0 ? 1 : 0;
  if (dtype == DType::kFloat16) return label_of_float(bits, 16, 0x7c00);
  if (dtype == DType::kFloat32) return label_of_float(bits, 32, kFloat32Infinity);
  if (dtype == DType::kFloat64) return label_of_float(bits, 64, 0x7ff0'0000'0000'0000);
  if (dtype != DType::kComplex64) return bits;
  const std::uint64_t real = label_of_float(bits & 0xffff'ffff, 32, kFloat32Infinity);
  const std::uint64_t imaginary = label_of_float(bits >> 32, 32, kFloat32Infinity);
  return real == kNan || imaginary == kNan ? kNan : imaginary << 32 | real;
}

std::size_t LabelTable::place_of(std::uint64_t label) const {
  constexpr std::uint64_t kOdd = 0x9e3779b97f4a7c15;
  const std::uint64_t product = (label ^ label >> 32) * kOdd;
  std::uint64_t place = ((product ^ product >> 29) * kOdd) >> std::countl_zero(slots_.size() - 1);
  while (slots_[place] != 0 && labels_[slots_[place] - 1] != label)
    place = (place + 1) & (slots_.size() - 1);
  return place;
}

std::uint32_t LabelTable::count(std::uint64_t label, std::uint64_t rows) {
  if (const std::uint32_t slot = slots_[place_of(label)]; slot != 0) {
    sizes_[slot - 1] += rows;
    return slot - 1;
  }
  labels_.push_back(label);
  sizes_.push_back(rows);
  std::size_t placed = labels_.size() - 1;
  if (2 * labels_.size() > slots_.size()) {
    slots_ = std::vector<std::uint32_t>(2 * slots_.size());
    placed = 0;
  }
  for (; placed < labels_.size(); ++placed) slots_[place_of(labels_[placed])] = placed + 1;
  return labels_.size() - 1;
}

}  // namespace stoker
