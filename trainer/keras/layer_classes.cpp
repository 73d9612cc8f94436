#include "trainer/keras/layer_classes.hpp"

#include <algorithm>
#include <array>

namespace stoker::trainer {
namespace {

constexpr LayerClass kInputLayer{"InputLayer", "input_layer", nullptr};

constexpr std::array<std::string_view, 4> kOperationsLikeLayers{"Add", "Subtract", "Concatenate",
                                                                "Softmax"};

}  // namespace

const LayerClass& layer_class_of(const JsonValue& entry) {
  std::string name = keras_class_of(entry);
  // An operation, such as `x + y`, has a class of its own, often named like a layer that it isn't.
  if (const auto module = entry.find("module");
      module && module->text().find(".ops") != std::string::npos &&
      module->text().starts_with("keras") && std::ranges::count(kOperationsLikeLayers, name) == 0) {
    name = "keras.ops." + name;
  }
  std::vector<std::string> names;
  for (const LayerFamily family : {
           LayerFamily(&kInputLayer, 1),
           dense_layers(),
           convolution_layers(),
           pooling_layers(),
           recurrent_layers(),
           normalization_layers(),
           dropout_layers(),
           preprocessing_layers(),
           shaping_layers(),
           resizing_layers(),
           merging_layers(),
           activation_layers(),
       }) {
    for (const LayerClass& candidate : family) {
      if (candidate.name == name) return candidate;
      names.emplace_back(candidate.name);
    }
  }
  refuse_unimplemented(entry, "layer", name, names);
}

const LayerClass& input_layer_class() {
  return kInputLayer;
}

}  // namespace stoker::trainer
