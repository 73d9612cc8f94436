#pragma once

#include <span>

#include "trainer/graph/plan.hpp"

namespace stoker::trainer {

// Of the arrays of any step but a kernel or a product.
inline constexpr std::size_t kArrayAlignmentBytes = 16;

struct StoredBuffer {
  std::size_t buffer;
  Slot slot;
};

// Has each result written straight to its slot, or copied there at the end if a step would
// otherwise miss the slot's old value, or needs more alignment than the slot has.
void bind_stores(Plan& plan, std::span<const StoredBuffer> stores);

// True if the step is a kernel that may write its array `output` over all of the buffer `input`.
bool may_overwrite(const Plan& plan, const Step& step, std::size_t output, std::size_t input);

// Its one array becomes zeros.
MapKernel clearing_kernel(Element element, std::size_t values);
// From its first array to its second.
MapKernel copying_kernel(Element from, Element to, std::size_t values);

}  // namespace stoker::trainer
