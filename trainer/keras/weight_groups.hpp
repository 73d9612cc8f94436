#pragma once

#include "trainer/keras/architecture.hpp"

namespace stoker::trainer {

// Gives each layer, in whichever model or wrapper, its `weight_group` and `rank`. Keras files
// weights by a layer's class and its place among those of that class, and a shared layer's where it
// first meets it.
void assign_weight_groups(Architecture& model);

}  // namespace stoker::trainer
