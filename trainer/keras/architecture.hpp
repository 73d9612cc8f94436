// A Sequential or Functional model's layers and wiring, as Keras's JSON gives them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "trainer/keras/layer_classes.hpp"

namespace stoker::trainer {

// The result of one call of one layer.
struct CallId {
  std::size_t layer;
  std::size_t call;

  auto operator<=>(const CallId&) const = default;
};

// The shape of a sample. An extent that Keras has as None is left to the data.
using OpenShape = std::vector<std::optional<std::uint64_t>>;

struct Layer {
  const LayerClass* kind;
  std::string name;
  std::string config;  // JSON text, repeated in the saved model
  bool trainable = true;
  std::string policy = "float32";  // its "dtype"
  bool draws_weights = true;       // false if a file must have them
  LayerRecipe recipe;
  TrainingEffect training_effect = TrainingEffect::kNone;
  std::optional<OpenShape> input_shape;  // of an InputLayer, if it says
  DType input_dtype = DType::kFloat32;
  std::vector<std::vector<CallId>> calls;  // what each call reads; an InputLayer's reads nothing

  bool is_input() const { return kind == &input_layer_class(); }
  std::string subject() const;  // for messages
};

// A model's inputs, or its outputs, in the order in which Keras flattens them.
struct Ports {
  enum class Form : std::uint8_t { kSingle, kList, kMap };
  Form form = Form::kSingle;
  std::vector<std::string> names;  // the map's keys, or else the layers' names
  std::vector<CallId> sources;
};

struct Architecture {
  bool sequential = false;
  std::string name;
  std::vector<Layer> layers;  // in the order of Keras's `model.layers`, which names their weights
  std::vector<CallId> schedule;  // each call after those that it reads
  Ports inputs;
  Ports outputs;

  // The inputs' shapes, unless the data has a say in them.
  std::optional<std::vector<Shape>> fixed_input_shapes() const;
};

// Refuses, by name and all at once, whatever isn't implemented. `from_archive`: saved with its
// weights, if it has any. `means_training_flags`: saved by Keras 3.16 or later, which obeys a
// call's "training".
Architecture parse_architecture(const JsonValue& model, bool from_archive,
                                bool means_training_flags = false);

}  // namespace stoker::trainer
