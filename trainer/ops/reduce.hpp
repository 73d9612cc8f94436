// Reductions. They keep their axes, with an extent of 1, and give float32.
#pragma once

#include "trainer/ops/views.hpp"

namespace stoker::trainer::ops {

Axes all_axes(Tensor x);
// How many values lie along them.
double count_of(Tensor x, const Axes& axes);

Tensor sum(Tensor x, const Axes& axes);
Tensor mean(Tensor x, const Axes& axes);
// Equal values share the gradient.
Tensor max(Tensor x, const Axes& axes);
Tensor min(Tensor x, const Axes& axes);
// The place of the first of the largest, as a float.
Tensor argmax(Tensor x, std::size_t axis);

// The reverse of broadcast().
Tensor sum_to(Tensor x, const Shape& shape);
// A scalar, with no axes.
Tensor total(Tensor x);

}  // namespace stoker::trainer::ops
