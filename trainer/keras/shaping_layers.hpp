// The layers without weights that reshape, rescale or join their inputs.
#pragma once

#include "trainer/keras/layer.hpp"

namespace stoker::trainer {

LayerRecipe parse_identity(LayerOptions& options);
LayerRecipe parse_flatten(LayerOptions& options);
LayerRecipe parse_reshape(LayerOptions& options);
LayerRecipe parse_rescaling(LayerOptions& options);
LayerRecipe parse_concatenate(LayerOptions& options);
LayerRecipe parse_add(LayerOptions& options);
LayerRecipe parse_subtract(LayerOptions& options);
LayerRecipe parse_average(LayerOptions& options);

TensorView concatenate(LayerSite& site, std::span<const TensorView> inputs, double keras_axis);
TensorView weighted_sum(LayerSite& site, std::span<const TensorView> inputs,
                        const std::vector<float>& factors);

}  // namespace stoker::trainer
