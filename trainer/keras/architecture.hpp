// A Sequential or Functional model's layers and wiring, as Keras's JSON gives them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "trainer/keras/layer_classes.hpp"

namespace stoker::trainer {

// The shape of a sample. An extent that Keras has as None is left to the data.
using OpenShape = std::vector<std::optional<std::uint64_t>>;

// Of a model with all the models and wrappers in it.
inline constexpr std::size_t kMostLayersInAll = 8192;
inline constexpr std::size_t kDeepestModel = 16;
inline constexpr std::size_t kMostInlinedBytes = 2 * kLargestJsonBytes;  // with each use in full

struct Architecture;

// A layer, an operation, or a model in a model.
struct Layer {
  const LayerClass* kind;
  std::string name;
  std::string config;  // JSON text, repeated in the saved model; without the layers in it
  std::string owners;  // the names of the models that it is in, such as "base/"
  bool trainable = true;
  std::string policy = "float32";  // its "dtype"
  bool draws_weights = true;       // false if a file must have them
  bool refuses_name = false;       // in its config, as many operations do in an older Keras
  LayerRecipe recipe;
  TrainingEffect training_effect = TrainingEffect::kNone;
  Regularizer activity;
  std::optional<OpenShape> input_shape;  // of an InputLayer, if it says
  DType input_dtype = DType::kFloat32;
  std::vector<Call> calls;  // an InputLayer's reads nothing

  std::shared_ptr<Architecture> model;  // if it is one
  std::shared_ptr<Layer> wrapped;

  std::string shared_id;      // Keras's "shared_object_id", as JSON text
  bool is_later_use = false;  // of a shared layer, where the file shows that
  bool is_shared = false;     // with another model or a wrapper
  std::string weight_group;   // such as "layers/dense_1"
  std::size_t rank = 0;       // its weights' place in Keras's `model.weights`

  bool is_input() const { return kind == &input_layer_class(); }
  bool is_functional() const { return kind->name == "Functional"; }
  std::string subject() const;  // for messages

  // These three ask of it and of each layer in it.
  bool has_any(const std::function<bool(const Layer&)>& test) const;
  bool draws_at_random() const;
  bool uses_batch_statistics() const;
};

// A model's inputs, or its outputs, in the order in which Keras flattens them.
struct Ports {
  enum class Form : std::uint8_t { kSingle, kList, kMap };
  Form form = Form::kSingle;
  std::vector<std::string> names;  // the map's keys, or else the layers' names
  std::vector<ResultId> sources;
};

struct Architecture {
  bool sequential = false;
  bool is_before_316 = false;  // it is from a .keras file of such a Keras
  std::string name;
  std::vector<Layer> layers;  // in the order of Keras's `model.layers`, which names their weights
  std::vector<CallId> schedule;  // each call after those that it reads
  Ports inputs;
  Ports outputs;

  // The inputs' shapes, unless the data has a say in them.
  std::optional<std::vector<Shape>> fixed_input_shapes() const;
};

// Refuses, by name and all at once, whatever isn't implemented. `from_archive`: saved with its
// weights, if it has any. `is_since_316`: saved by Keras 3.16 or later, which obeys a call's
// "training".
Architecture parse_architecture(const JsonValue& model, bool from_archive,
                                bool is_since_316 = false);

}  // namespace stoker::trainer
