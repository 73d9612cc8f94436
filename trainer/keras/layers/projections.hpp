// EinsumDense, which attention's projections are in Keras.
#pragma once

#include "trainer/keras/layer.hpp"

namespace stoker::trainer {

// For a kernel of `shape` with `fan_out` outputs, all of whose other axes are inputs.
WeightOptions with_fans(WeightOptions kernel, const Shape& shape, double fan_out);

}  // namespace stoker::trainer
