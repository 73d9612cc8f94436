#pragma once

#include <span>

#include "trainer/keras/architecture.hpp"
#include "trainer/model/precision.hpp"

namespace stoker::trainer {

// An architecture whose shapes are known.
struct BuiltModel {
  Network network;
  Precision precision = Precision::kFloat32;  // bfloat16 if any layer's is
  std::vector<std::size_t> saved_order;  // indices of the weights, as in Keras's `model.weights`
  std::vector<bool> may_be_drawn;        // by weight: false if a file must have it

  const Parameters& parameters() const { return network.parameters; }
};

// Refuses layers that don't fit together, and a model that has nothing to learn. Without a
// `precision`, each layer has its own.
BuiltModel build_model(const Architecture& architecture, std::span<const Shape> input_shapes,
                       std::optional<Precision> precision = std::nullopt);

}  // namespace stoker::trainer
