#pragma once

#include <optional>

#include "trainer/keras/layer.hpp"

namespace stoker::trainer {

struct Activation {
  std::optional<ActivationKind> kind;  // neither this nor `softmax`: linear
  float alpha = 0;
  bool softmax = false;
};

// A layer's "activation".
Activation parse_activation(const std::optional<JsonValue>& value);

TensorView apply_activation(const Activation& activation, Graph& graph, const TensorView& input);

LayerRecipe parse_activation_layer(LayerOptions& options);
LayerRecipe parse_relu_layer(LayerOptions& options);
LayerRecipe parse_leaky_relu_layer(LayerOptions& options);
LayerRecipe parse_prelu_layer(LayerOptions& options);
LayerRecipe parse_elu_layer(LayerOptions& options);
LayerRecipe parse_softmax_layer(LayerOptions& options);

}  // namespace stoker::trainer
