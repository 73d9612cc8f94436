#pragma once

#include "trainer/graph/plan.hpp"

namespace stoker::trainer {

// Views become strides, and element-wise work and reductions are gathered into few kernels. The
// steps keep the graph's order, but for work that joins a kernel shortly before it. The arena is
// not yet laid out: see plan_memory().
Plan lower(const Graph& graph);

}  // namespace stoker::trainer
