// The layers that the trainer implements. To add one, write its parser in its family's file, and
// list it at that file's end.
#pragma once

#include <span>

#include "trainer/keras/layer.hpp"

namespace stoker::trainer {

using LayerFamily = std::span<const LayerClass>;

LayerFamily activation_layers();
LayerFamily attention_layers();
LayerFamily convolution_layers();
LayerFamily dense_layers();
LayerFamily dropout_layers();
LayerFamily embedding_layers();
LayerFamily merging_layers();
LayerFamily normalization_layers();
LayerFamily pooling_layers();
LayerFamily preprocessing_layers();
LayerFamily projection_layers();
LayerFamily recurrent_layers();
LayerFamily resizing_layers();
LayerFamily shaping_layers();
LayerFamily wrapper_layers();

// Those of keras.ops.
LayerFamily operations();

// `entry` is an item of a model's "layers". Refuses a class that isn't implemented.
const LayerClass& layer_class_of(const JsonValue& entry);

// The same for a whole model.
const LayerClass& model_class_of(const JsonValue& entry);

const LayerClass& input_layer_class();

}  // namespace stoker::trainer
