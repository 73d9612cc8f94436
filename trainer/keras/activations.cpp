#include "trainer/keras/activations.hpp"

#include <array>

#include "trainer/model/operations.hpp"

namespace stoker::trainer {
namespace {

using enum ActivationKind;

struct NamedActivation {
  std::string_view name;
  Activation activation;
};

constexpr std::array<NamedActivation, 15> kActivations{{
    {"linear", {}},
    {"relu", {kRelu}},
    {"leaky_relu", {kLeakyRelu, 0.2F}},
    {"relu6", {kRelu6}},
    {"elu", {kElu, 1}},
    {"selu", {kSelu}},
    {"gelu", {kGelu}},
    {"silu", {kSilu}},
    {"swish", {kSilu}},
    {"sigmoid", {kSigmoid}},
    {"tanh", {kTanh}},
    {"softplus", {kSoftplus}},
    {"softsign", {kSoftsign}},
    {"exponential", {kExponential}},
    {"softmax", {.softmax = true}},
}};

LayerRecipe recipe_for(const Activation& activation) {
  return [=](LayerSite& site, std::span<const TensorView> inputs) {
    return apply_activation(activation, site.graph(), site.only_input(inputs));
  };
}

LayerRecipe leaky_recipe(LayerOptions& options, double default_slope) {
  const auto slope = static_cast<float>(options.number("negative_slope", default_slope));
  if (slope < 0) options.at("negative_slope").refuse("0 or more");
  return recipe_for(slope == 0 && default_slope == 0 ? Activation{kRelu}
                                                     : Activation{kLeakyRelu, slope});
}

}  // namespace

Activation parse_activation(const std::optional<JsonValue>& value) {
  if (!value) return {};
  // An object is a layer or a function of the user's own, whatever its name.
  if (value->is_object()) {
    value->refuse("the name of one of Keras's activations (give another a layer of its own)");
  }
  std::vector<std::string> names;
  for (const NamedActivation& candidate : kActivations) {
    if (candidate.name == value->text()) return candidate.activation;
    names.emplace_back(candidate.name);
  }
  refuse_unimplemented(*value, "activation", value->text(), names);
}

TensorView apply_activation(const Activation& activation, Graph& graph, const TensorView& input) {
  const std::size_t size = element_count(input.shape);
  if (activation.softmax) {
    const std::size_t width = input.shape.back();
    return graph.add_node(softmax_operation(size / width, width), {input.id}, input.shape);
  }
  if (!activation.kind) return input;
  return graph.add_node(activation_operation(*activation.kind, activation.alpha, size), {input.id},
                        input.shape);
}

LayerRecipe parse_activation_layer(LayerOptions& options) {
  return recipe_for(parse_activation(options.at("activation")));
}

LayerRecipe parse_relu_layer(LayerOptions& options) {
  options.require_default("threshold", "0");
  if (const auto most = options.find("max_value")) {
    if (most->number() != 6) options.refuse("max_value");
    options.require_default("negative_slope", "0");
    return recipe_for({kRelu6});
  }
  return leaky_recipe(options, 0);
}

LayerRecipe parse_leaky_relu_layer(LayerOptions& options) {
  return leaky_recipe(options, 0.3);
}

LayerRecipe parse_elu_layer(LayerOptions& options) {
  return recipe_for({kElu, static_cast<float>(options.number("alpha", 1))});
}

LayerRecipe parse_softmax_layer(LayerOptions& options) {
  options.require_default("axis", "-1");
  return recipe_for({.softmax = true});
}

}  // namespace stoker::trainer
