// What each kind of layer is written against.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/keras/options.hpp"
#include "trainer/model/graph.hpp"

namespace stoker::trainer {

struct WeightOptions {
  Initializer initializer;
  Regularizer regularizer;
  bool trainable = true;  // if its layer is
};

// One layer's way into the graph. A shared layer is applied several times through the same site.
class LayerSite {
 public:
  // `weight_group` is where Keras saves its weights, such as "layers/dense_1".
  LayerSite(Graph& graph, std::string subject, std::string weight_group, bool trainable);

  Graph& graph() const { return graph_; }
  bool trainable() const { return trainable_; }

  // The weight at `path` in the layer's group, such as "vars/0", made on first use. Ask for them in
  // the order of Keras's `layer.weights`.
  TensorId weight(const std::string& path, const Shape& shape, const WeightOptions& options);

  // The one input, which must have `axes` axes if that is given, and else at least one.
  const TensorView& only_input(std::span<const TensorView> inputs, std::size_t axes = 0) const;

  // The index in `shape`, a sample's, of an axis as Keras counts them, with the batch as 0.
  std::size_t sample_axis(double keras_axis, const Shape& shape) const;

  // Throws "<the layer> <problem>".
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  Graph& graph_;
  std::string subject_;
  std::string weight_group_;
  bool trainable_;
  std::map<std::string, TensorView> weights_;
};

// A layer whose options are checked. It adds its nodes to the graph once the shapes are known.
using LayerRecipe = std::function<TensorView(LayerSite&, std::span<const TensorView> inputs)>;

// What a layer does only in training.
enum class TrainingEffect : std::uint8_t { kNone, kDropout, kBatchStatistics };

inline constexpr std::uint64_t kMostUnits = 1 << 30;

struct LayerOptions : KerasOptions {
  // Otherwise a file has the weights, and it doesn't matter how they once were drawn.
  bool draws_weights;
  TrainingEffect training_effect = TrainingEffect::kNone;  // for the layer's parser to set

  // These read STEM_initializer, and the second STEM_regularizer too.
  Initializer initializer(const std::string& stem, const Initializer& fallback);
  WeightOptions weight(const std::string& stem, const Initializer& fallback = {});
};

}  // namespace stoker::trainer
