// What a graph means: node by node in double precision, with no fusion, strides or shared memory.
#pragma once

#include <vector>

#include "trainer/graph/graph.hpp"

namespace stoker::trainer {

using Doubles = std::vector<double>;

// Takes the values of the arrays that the slots name, and returns them as they are after the
// stores. It rounds only where every back end must: in a cast, and what a library gives in
// bfloat16.
std::vector<Doubles> evaluate_plainly(const Graph& graph, std::vector<Doubles> arrays);

// One tensor's values.
Doubles evaluate_plainly(Tensor tensor, const std::vector<Doubles>& arrays);

}  // namespace stoker::trainer
