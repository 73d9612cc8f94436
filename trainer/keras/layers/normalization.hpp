#pragma once

#include "trainer/ops/views.hpp"

namespace stoker::trainer {

// `x` over its length along `axes`, or over `epsilon` if that is more.
Tensor to_unit_length(Tensor x, const Axes& axes, double epsilon);

}  // namespace stoker::trainer
