// The layers that the trainer implements. To add one, write its parser and list it in the table.
#pragma once

#include <string_view>

#include "trainer/keras/layer.hpp"

namespace stoker::trainer {

// What Keras makes of inputs that aren't float32.
enum class WithOtherTypes : std::uint8_t { kComputesInThem, kMovesThem, kConverts };

struct LayerClass {
  std::string_view name;                // "Conv2D"
  std::string_view stem;                // Keras's snake case of it, for default names and weights
  LayerRecipe (*parse)(LayerOptions&);  // null for InputLayer
  bool takes_list = false;              // Keras calls it with a list of tensors, even a list of one
};

// `entry` is an item of a model's "layers". Refuses a class that isn't implemented.
const LayerClass& layer_class_of(const JsonValue& entry);

const LayerClass& input_layer_class();
WithOtherTypes with_other_types(const LayerClass& kind);

}  // namespace stoker::trainer
