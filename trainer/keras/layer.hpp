// What each kind of layer is written against.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/keras/options.hpp"
#include "trainer/model/graph.hpp"

namespace stoker::trainer {

// One layer's way into the graph. A shared layer is applied several times through the same site.
class LayerSite {
 public:
  // `weight_group` is where Keras saves its weights, such as "layers/dense_1/vars".
  LayerSite(Graph& graph, std::string subject, std::string weight_group, bool trainable);

  Graph& graph() const { return graph_; }

  // The layer's weight number `index`, made on first use. Ask for them in order.
  TensorId weight(std::size_t index, const Shape& shape, const Initializer& initializer);

  // The one input, which must have `axes` axes if that is given, and else at least one.
  const TensorView& only_input(std::span<const TensorView> inputs, std::size_t axes = 0) const;

  // Throws "<the layer> <problem>".
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  Graph& graph_;
  std::string subject_;
  std::string weight_group_;
  bool trainable_;
  std::vector<TensorView> weights_;
};

// A layer whose options are checked. It adds its nodes to the graph once the shapes are known.
using LayerRecipe = std::function<TensorView(LayerSite&, std::span<const TensorView> inputs)>;

struct LayerOptions : KerasOptions {
  // Otherwise a file has the weights, and it doesn't matter how they once were drawn.
  bool draws_weights;
};

}  // namespace stoker::trainer
