// Copies boxes between C arrays, and pads them.
#pragma once

#include <span>
#include "common/plan/field_plan.hpp"

namespace stoker {

using Extents = std::span<const std::uint64_t>;

inline std::uint64_t count_of(Extents extents) {
  std::uint64_t count = 1;
  for (const std::uint64_t extent : extents) count *= extent;
  return count;
}

// Whether a box at the corner of an array of that shape is one run of it.
inline bool is_one_run(Extents box, Extents shape) {
  return box.empty() || std::equal(box.begin() + 1, box.end(), shape.begin() + 1);
}

// From the corner of one array to that of another.
void copy_box(std::byte* target, Extents target_shape, const std::byte* source,
              Extents source_shape, Extents box, std::uint64_t item_bytes, bool streaming = false);

// Writes a field's `fill`, in its delivered type.
class Padder {
 public:
  explicit Padder(const FieldPlan& field, bool streaming = false);

  bool fills_with_zeros() const { return is_zero_ && !repeats_edge_; }
  void fill(std::byte* target, std::uint64_t bytes) const;
  // All of an array but the box at its corner. An empty box has no edge, so it gives zeros.
  void pad(std::byte* target, Extents shape, Extents box, std::uint64_t item_bytes) const;

 private:
  bool repeats_edge_;
  bool is_zero_;
  bool streaming_;
  std::vector<std::byte> pattern_;
};

}  // namespace stoker
