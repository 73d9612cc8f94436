#include "trainer/keras/activations.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "common/error.hpp"
#include "trainer/model/elementwise.hpp"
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

TensorView add_softmax(Graph& graph, const TensorView& input, std::size_t axis) {
  const Shape& shape = input.shape;
  const Shape after(shape.begin() + static_cast<std::ptrdiff_t>(axis) + 1, shape.end());
  const TensorView result = graph.add_node(
      softmax_operation(element_count(shape) / shape[axis], shape[axis], element_count(after)),
      {input.id}, shape);
  if (element_count(after) == 1) graph.tensors[result.id].logits = {input.id, shape[axis]};
  return result;
}

}  // namespace

Activation parse_activation(const std::optional<JsonValue>& value) {
  if (!value) return {};
  // An object is a layer or a function of the user's own, whatever its name.
  if (value->is_object()) {
    throw SpecError(fmt::format(
        R"("{}" is a layer or a function, but the trainer takes only an activation's name there. )"
        "Put the layer after this one, or train this model in Keras, fed by Loader.keras().",
        value->path()));
  }
  std::vector<std::string> names;
  for (const NamedActivation& candidate : kActivations) {
    if (candidate.name == value->text()) return candidate.activation;
    names.emplace_back(candidate.name);
  }
  refuse_unimplemented(*value, "activation", value->text(), names);
}

TensorView apply_activation(const Activation& activation, Graph& graph, const TensorView& input) {
  if (activation.softmax) return add_softmax(graph, input, input.shape.size() - 1);
  if (!activation.kind) return input;
  const TensorView result = graph.add_node(
      activation_operation(*activation.kind, activation.alpha, element_count(input.shape)),
      {input.id}, input.shape);
  if (activation.kind == kSigmoid) graph.tensors[result.id].logits = {input.id};
  return result;
}

LayerRecipe parse_activation_layer(LayerOptions& options) {
  return recipe_for(parse_activation(options.at("activation")));
}

LayerRecipe parse_relu_layer(LayerOptions& options) {
  const auto option = [&](std::string_view key) {
    return static_cast<float>(options.number_from(key, 0, 0));
  };
  const Rectifier rule{option("negative_slope"), option("threshold"),
                       options.find("max_value") ? option("max_value") : INFINITY};
  if (rule.threshold == 0 && rule.most == INFINITY) {
    return recipe_for({rule.negative_slope == 0 ? kRelu : kLeakyRelu, rule.negative_slope});
  }
  return [=](LayerSite& site, std::span<const TensorView> inputs) {
    const TensorView& input = site.only_input(inputs);
    return site.graph().add_node(rectifier_operation(rule, element_count(input.shape)), {input.id},
                                 input.shape);
  };
}

LayerRecipe parse_leaky_relu_layer(LayerOptions& options) {
  return recipe_for(
      {kLeakyRelu, static_cast<float>(options.number_from("negative_slope", 0.3, 0))});
}

LayerRecipe parse_prelu_layer(LayerOptions& options) {
  const WeightOptions slopes = options.weight("alpha");
  Shape shared;
  if (const auto axes = options.find("shared_axes")) {
    for (const JsonValue& axis : axes->is_list() ? axes->items() : std::vector{*axes}) {
      shared.push_back(axis.whole_number(1));
    }
  }
  // Only the first axes, so that a sample is rows with one slope for each column.
  std::ranges::sort(shared);
  for (std::size_t i = 0; i < shared.size(); ++i) {
    if (shared[i] != i + 1) options.refuse("shared_axes");
  }
  return [=](LayerSite& site, std::span<const TensorView> inputs) {
    const TensorView& input = site.only_input(inputs);
    Shape shape = input.shape;
    if (shared.size() > shape.size()) {
      site.refuse(R"(shares more axes than its input has. Change "shared_axes".)");
    }
    std::fill_n(shape.begin(), shared.size(), 1);
    const std::size_t width = element_count(shape);
    return site.graph().add_node(prelu_operation(element_count(input.shape) / width, width),
                                 {input.id, site.weight("vars/0", shape, slopes)}, input.shape);
  };
}

LayerRecipe parse_elu_layer(LayerOptions& options) {
  return recipe_for({kElu, static_cast<float>(options.number("alpha", 1))});
}

LayerRecipe parse_softmax_layer(LayerOptions& options) {
  if (const auto axes = options.find("axis"); axes && axes->is_list()) options.refuse("axis");
  const double axis = options.axis();
  return [=](LayerSite& site, std::span<const TensorView> inputs) {
    const TensorView& input = site.only_input(inputs);
    return add_softmax(site.graph(), input, site.sample_axis(axis, input.shape));
  };
}

}  // namespace stoker::trainer
