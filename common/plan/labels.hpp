// The values that name groups and classes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/spec/dtype.hpp"

namespace stoker {

// The same bits for all values of `dtype` that are equal, and for all that are NaN.
std::uint64_t label_of(std::uint64_t bits, DType dtype);

// Numbers labels in the order in which they first come, and counts their rows.
class LabelTable {
 public:
  // At its peak, and with what a split keeps for each.
  static constexpr std::uint64_t kBytesPerLabel = 48;
  static constexpr std::uint64_t kMostLabels = std::uint64_t{1} << 31;

  // Returns the label's number.
  std::uint32_t count(std::uint64_t label, std::uint64_t rows);
  // Of a label that was never counted, one that no label has.
  std::uint32_t number_of(std::uint64_t label) const { return slots_[place_of(label)] - 1; }
  std::span<const std::uint64_t> sizes() const { return sizes_; }

 private:
  std::size_t place_of(std::uint64_t label) const;

  std::vector<std::uint64_t> labels_;
  std::vector<std::uint64_t> sizes_;
  // Each is a label's number plus 1, or 0. A standard map would take twice the memory.
  std::vector<std::uint32_t> slots_ = std::vector<std::uint32_t>(256);
};

}  // namespace stoker
