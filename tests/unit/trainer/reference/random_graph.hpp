#pragma once

#include "tests/unit/trainer/reference/computation.hpp"

namespace stoker::trainer {

// Adds so many random maps, reductions, views, joins, products and casts of fields of about that
// shape, and stores some. Their values are small whole numbers, so every back end must give the
// very same, in any order of addition and in bfloat16 too.
void add_random_graph(Computation& computation, const Shape& shape, std::size_t operations);

}  // namespace stoker::trainer
