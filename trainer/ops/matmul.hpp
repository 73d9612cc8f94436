#pragma once

#include "trainer/graph/graph.hpp"

namespace stoker::trainer::ops {

// (..., rows, depth) times (..., depth, columns), where the first axes broadcast. Against a matrix,
// the first may be a vector.
Tensor matmul(Tensor a, Tensor b);

}  // namespace stoker::trainer::ops
