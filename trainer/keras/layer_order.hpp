#pragma once

#include "trainer/keras/architecture.hpp"

namespace stoker::trainer {

// Fills in the schedule, and sorts the layers as Keras will when it loads the model. Keras finds
// weights by a layer's class and place in that order, so any other order would swap them silently.
// Refuses a loop, a call that doesn't exist, and a layer that leads to no output.
void order_layers(Architecture& model);

}  // namespace stoker::trainer
