#pragma once

#include <span>
#include <vector>

#include "trainer/graph/graph.hpp"

namespace stoker::trainer::ops {

// Adds the backward pass of a scalar to its graph, and returns each leaf's gradient in float32.
std::vector<Tensor> gradients(Tensor loss, std::span<const Tensor> leaves);

}  // namespace stoker::trainer::ops
