#pragma once

#include "trainer/ops/views.hpp"

namespace stoker::trainer::ops {

Tensor softmax(Tensor x, const Axes& axes);
Tensor log_softmax(Tensor x, const Axes& axes);

}  // namespace stoker::trainer::ops
