#pragma once

#include "trainer/graph/graph.hpp"

namespace stoker::trainer::ops {

// For each id, that entry along the table's first axis, or zeros if there is none.
Tensor gather(Tensor table, Tensor ids);

}  // namespace stoker::trainer::ops
