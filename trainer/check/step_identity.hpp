#pragma once

#include <string>

#include "trainer/graph/plan.hpp"

namespace stoker::trainer {

// For messages, such as `the convolution of the layer "conv" (Conv2D)`.
std::string name_of(const Step& step);

// Equal for two steps that a back end can't tell apart.
using StepKey = std::vector<std::int64_t>;
StepKey key_of(const Step& step);

}  // namespace stoker::trainer
