#include "trainer/keras/layers/activations.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "trainer/keras/layer_classes.hpp"
#include "trainer/keras/layers/activation_functions.hpp"
#include "trainer/keras/layers/axes.hpp"
#include "trainer/keras/layers/masks.hpp"
#include "trainer/ops/softmax.hpp"

namespace stoker::trainer {
namespace {

Activation activation_named(const JsonValue& value) {
  std::vector<std::string> names;
  for (const ActivationFunction& candidate : activation_functions()) {
    if (candidate.name == value.text()) return {candidate.function, candidate.name};
    names.emplace_back(candidate.name);
  }
  refuse_unimplemented(value, "activation", value.text(), names);
}

Activation parse_relu(KerasOptions& options) {
  const double slope = options.number_from("negative_slope", 0, 0);
  const double threshold = options.number_from("threshold", 0, 0);
  const double most = options.find("max_value") ? options.number_from("max_value", 0, 0) : INFINITY;
  const bool is_plain = threshold == 0 && std::isinf(most);
  if (is_plain && slope == 0) return {ops::relu, "relu"};
  if (is_plain) return {[=](Tensor x) { return leaky_relu(x, slope); }, ""};
  const auto rectify = [=](Tensor x) {
    if (threshold == 0 && most == 6) return relu6(x);
    x = threshold == 0 ? ops::relu(x) : ops::where(ops::less_equal(x, threshold), 0, x);
    return ops::clip(x, -HUGE_VAL, most);
  };
  if (slope == 0) return {rectify, ""};
  return {[=](Tensor x) { return ops::multiply_add(ops::relu(threshold - x), -slope, rectify(x)); },
          ""};
}

Activation parse_leaky_relu(KerasOptions& options) {
  const double slope = options.number_from("negative_slope", 0.3, 0);
  return {[=](Tensor x) { return leaky_relu(x, slope); }, ""};
}

Activation parse_elu(KerasOptions& options) {
  return {[alpha = options.number("alpha", 1)](Tensor x) { return elu(x, alpha); }, ""};
}

Activation parse_softmax(KerasOptions& options) {
  const KerasAxes axes = parse_axes(options);
  if (axes.empty()) options.at("axis").refuse("one axis or more");
  return {[=](Tensor x) { return ops::softmax(x, axes_of(x, axes)); }, ""};
}

std::optional<Activation> function_of_keras_ops(const JsonValue& value) {
  const auto module = value.find("module");
  if (!module || !module->is_text("keras.ops")) return std::nullopt;
  const JsonValue name = value.at("config");
  if (name.is_text("gelu")) return Activation{approximate_gelu, ""};
  if (name.is_text("sin")) return Activation{ops::sin, ""};
  for (const char* same : {"relu", "relu6", "leaky_relu", "elu", "selu", "silu", "sigmoid", "tanh",
                           "softplus", "softmax"}) {
    if (name.is_text(same)) return activation_named(name);
  }
  return std::nullopt;
}

Activation parse_activation_object(const JsonValue& value) {
  using Parser = Activation (*)(KerasOptions&);
  static constexpr auto kLayers = std::to_array<std::pair<std::string_view, Parser>>({
      {"Activation", [](KerasOptions& own) { return activation_named(own.at("activation")); }},
      {"ReLU", parse_relu},
      {"LeakyReLU", parse_leaky_relu},
      {"ELU", parse_elu},
      {"Softmax", parse_softmax},
  });
  const std::string name = keras_class_of(value);
  if (name == "function") {
    if (const auto known = function_of_keras_ops(value)) return *known;
  }
  for (const auto& [candidate, parse] : kLayers) {
    // Without its module, Keras could not load the trained model.
    if (candidate != name || !value.at("module").is_text("keras.layers")) continue;
    KerasOptions options(value.find("config"),
                         fmt::format(R"(the {} at "{}")", name, value.path()));
    for (const char* key : {"name", "trainable", "dtype"}) options.skip(key);  // its owner's hold
    Activation activation = parse(options);
    options.finish();
    return activation;
  }
  const std::string category = fmt::format(R"(a {} as an activation)", name);
  const std::string thing = fmt::format(R"({} at "{}")", category, value.path());
  throw Unimplemented(
      fmt::format("{} is not implemented by the trainer. Give an activation's name, put a layer "
                  "after this one, or train this model in Keras, fed by Loader.keras().",
                  thing),
      thing, category);
}

Activation parse_own_activation(KerasOptions& options) {
  return parse_activation(options.at("activation"));
}

template <Activation (*kParse)(KerasOptions&)>
LayerRecipe parse_activation_layer(LayerOptions& options) {
  return [activation = kParse(options)](const LayerCall& call) { return activation(call.input()); };
}

LayerRecipe parse_softmax_layer(LayerOptions& options) {
  return [plain = parse_softmax(options), axes = parse_axes(options)](const LayerCall& call) {
    const Tensor x = call.input();
    std::optional<Tensor> mask = call.values.front().mask;
    if (const auto given = call.argument("mask")) mask = ops::less(0.5, given->tensor);
    return mask ? masked_softmax(call, x, *mask, axes_of(x, axes)) : plain(x);
  };
}

LayerRecipe parse_prelu(LayerOptions& options) {
  const WeightOptions slopes = options.weight("alpha");
  Shape shared;
  if (const auto axes = options.find("shared_axes")) {
    for (const JsonValue& axis : axes->is_list() ? axes->items() : std::vector{*axes}) {
      shared.push_back(axis.whole_number(1));
    }
  }
  return [=](const LayerCall& call) {
    const Tensor x = call.input();
    Shape shape = sample_shape(x);
    for (const std::uint64_t axis : shared) {
      if (axis > shape.size()) {
        call.refuse(R"(shares more axes than its input has. Change "shared_axes".)");
      }
      shape[axis - 1] = 1;
    }
    return ops::relu(x) - call.weight("vars/0", shape, slopes) * ops::relu(-x);
  };
}

}  // namespace

Activation parse_activation(const std::optional<JsonValue>& value) {
  if (!value) return {};
  return value->is_object() ? parse_activation_object(*value) : activation_named(*value);
}

LayerFamily activation_layers() {
  static constexpr auto kClasses = std::to_array<LayerClass>({
      {"Activation", "activation", parse_activation_layer<parse_own_activation>, kPassesMask},
      {"ReLU", "re_lu", parse_activation_layer<parse_relu>, kPassesMask},
      {"LeakyReLU", "leaky_re_lu", parse_activation_layer<parse_leaky_relu>, kPassesMask},
      {"PReLU", "p_re_lu", parse_prelu, kPassesMask},
      {"ELU", "elu", parse_activation_layer<parse_elu>, kPassesMask},
      {"Softmax", "softmax", parse_softmax_layer, kPassesMask | kReadsMask},
  });
  return kClasses;
}

}  // namespace stoker::trainer
