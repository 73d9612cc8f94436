#pragma once

#include <map>
#include <span>

#include "trainer/keras/architecture.hpp"
#include "trainer/model/graph.hpp"

namespace stoker::trainer {

// An architecture whose shapes are known.
struct BuiltModel {
  Graph graph;
  std::map<CallId, TensorView> results;
  std::vector<std::size_t> saved_order;  // indices of graph.weights, as in Keras's `model.weights`
  std::vector<std::size_t> layer_of_weight;
};

// Refuses layers that don't fit together, and a model that has nothing to learn.
BuiltModel build_model(const Architecture& architecture, std::span<const Shape> input_shapes);

}  // namespace stoker::trainer
