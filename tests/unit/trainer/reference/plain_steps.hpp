// What the back ends leave to libraries, as plain loops. The operands are as in operation.hpp.
#pragma once

#include "tests/unit/trainer/reference/evaluator.hpp"

namespace stoker::trainer {

Doubles plain_product(const Doubles& a, const Doubles& b, std::size_t rows, std::size_t depth,
                      std::size_t columns);
Doubles plain_convolution(const Convolution& shape, const Doubles& first, const Doubles& second,
                          const Doubles& bias);
// `pull` is the output's gradient, if the input's is wanted.
Doubles plain_pooling(const Pooling& shape, const Doubles& input, const Doubles& pull);
Doubles plain_gather(const Gather& shape, const Doubles& from, const Doubles& ids);
Doubles plain_recurrence(const Recurrence& shape, const Doubles& input, const Doubles& kernel,
                         const Doubles& recurrent_kernel, Doubles bias);

}  // namespace stoker::trainer
