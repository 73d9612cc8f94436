#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/spec/stream_spec.hpp"

namespace stoker::trainer {

// Undoes a field's "scale", "offset" and "normalize".
class RealUnits {
 public:
  static bool differ_from(const FieldSpec& field);

  // `field` is as its stream resolved it. `is_reshaped` if the job gave it a "shape". Throws a
  // SpecError that says why, if they can't be undone.
  RealUnits(const FieldSpec& field, bool is_reshaped, bool has_window);

  // Of whole samples.
  void restore(std::span<double> values) const;

 private:
  double scale_ = 1;
  double offset_ = 0;
  stoker::Normalize statistics_{{0}, {1}};
  std::uint64_t channel_stride_ = 1;
};

}  // namespace stoker::trainer
