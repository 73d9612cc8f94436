#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "common/plan/field_plan.hpp"

namespace stoker {

// Sums each channel's values in their order, so neither slices nor vectors show in the result.
class MomentSums {
 public:
  void begin(const Channels& channels);
  void set_stride(std::uint64_t stride) { channels_.stride = stride; }
  // Whole rows. NaN counts for nothing.
  void add(std::span<const double> values);
  // Moments for each channel.
  void write(std::byte* target) const;

 private:
  Channels channels_;
  // Sums of differences from a channel's first value, which stay small whatever the mean.
  std::vector<double> pivots_, counts_, sums_, squares_;
};

}  // namespace stoker
