// The layers that act differently in training: batch normalisation and dropout.
#pragma once

#include <optional>

#include "trainer/keras/layer.hpp"

namespace stoker::trainer {

LayerRecipe parse_batch_normalization(LayerOptions& options);
LayerRecipe parse_dropout(LayerOptions& options);
LayerRecipe parse_spatial_dropout_1d(LayerOptions& options);
LayerRecipe parse_spatial_dropout_2d(LayerOptions& options);

// A rate and a "seed", which recurrent layers have too.
class DropoutOptions {
 public:
  DropoutOptions(LayerOptions& options, std::string_view rate_key);

  // One mask serves all along a sample's first `shared_axes` axes.
  TensorView apply(Graph& graph, const TensorView& input, std::size_t shared_axes) const;

 private:
  double rate_;
  std::optional<std::uint64_t> seed_;
};

}  // namespace stoker::trainer
