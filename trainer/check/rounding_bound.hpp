// Works out a kernel's values one by one, each with a bound on what rounding can do to it.
//
// Terms may all but cancel, and rounding can tip a comparison. Two sound devices then differ by far
// more than any share of the result, and only such a bound tells that from a fault.
#pragma once

#include <span>

#include "trainer/graph/plan.hpp"

namespace stoker::trainer {

using KernelPlace = std::vector<std::int64_t>;

struct Bounded {
  float value = 0;
  float radius = 0;  // infinite if any value could be right
};

// `arrays` are on the host. For an output that folds, `place` has 0 along the folded axes.
Bounded bound_output(const MapKernel& kernel, const MapKernel::Output& output,
                     std::span<void* const> arrays, KernelPlace place);

std::ptrdiff_t offset_at(const KernelPlace& place, const MapKernel::Operand& operand);

// Steps through the box along the axes for which `moves` holds. False at the end, with 0 in those.
template <typename Moves>
bool advance_place(KernelPlace& place, const MapKernel& kernel, Moves moves) {
  for (std::size_t axis = place.size(); axis-- > 0;) {
    if (!moves(axis)) continue;
    if (++place[axis] < kernel.extents[axis]) return true;
    place[axis] = 0;
  }
  return false;
}

}  // namespace stoker::trainer
