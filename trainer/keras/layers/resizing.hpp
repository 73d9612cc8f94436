#pragma once

#include "trainer/keras/layer.hpp"

namespace stoker::trainer {

// keras.ops.image.resize, which has the options of the layer Resizing.
LayerClass resize_operation();

}  // namespace stoker::trainer
