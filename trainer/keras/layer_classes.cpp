#include "trainer/keras/layer_classes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace stoker::trainer {
namespace {

constexpr LayerClass kInputLayer{"InputLayer", "input_layer", nullptr};

constexpr auto kModels = std::to_array<LayerClass>({
    {"Sequential", "sequential", nullptr, kModel | kReadsMask | kSavesOnlyGivenTraining},
    {"Functional", "functional", nullptr, kModel | kReadsMask | kSavesOnlyGivenTraining},
});

[[noreturn]] void refuse_python(const JsonValue& entry, std::string_view kind,
                                const std::string& name) {
  const std::string category = fmt::format(R"(the {} "{}")", kind, name);
  const std::string thing = fmt::format(R"({} at "{}")", category, entry.path());
  throw Unimplemented(
      fmt::format("{} is not implemented by the trainer, which runs no Python. Write it with stock "
                  "layers and keras.ops, as docs/wiring.md shows, or train this model in Keras, "
                  "fed by Loader.keras().",
                  thing),
      thing, category);
}

const LayerClass& operation_class_of(const JsonValue& entry, const std::string& name) {
  std::vector<std::string> names;
  for (const LayerClass& candidate : operations()) {
    if (candidate.name == name) return candidate;
    names.emplace_back(candidate.name);
  }
  refuse_unimplemented(entry, "operation", "keras.ops." + name, names);
}

}  // namespace

const LayerClass& layer_class_of(const JsonValue& entry) {
  const std::string name = keras_class_of(entry);
  // An operation, such as `x + y`, has a class of its own, often named like a layer that it isn't.
  if (const auto module = entry.find("module"); module && module->text().starts_with("keras.") &&
                                                module->text().find(".ops") != std::string::npos) {
    return operation_class_of(entry, name);
  }
  if (name == "Lambda" || name.find_first_of(".>") != std::string::npos) {
    refuse_python(entry, "layer", name);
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
           embedding_layers(),
           attention_layers(),
           projection_layers(),
           wrapper_layers(),
           LayerFamily(kModels),
       }) {
    for (const LayerClass& candidate : family) {
      if (candidate.name == name) return candidate;
      names.emplace_back(candidate.name);
    }
  }
  refuse_unimplemented(entry, "layer", name, names);
}

const LayerClass& model_class_of(const JsonValue& entry) {
  const std::string name = keras_class_of(entry);
  const auto* found = std::ranges::find(kModels, name, &LayerClass::name);
  if (found == kModels.end()) refuse_python(entry, "model class", name);
  return *found;
}

const LayerClass& input_layer_class() {
  return kInputLayer;
}

}  // namespace stoker::trainer
