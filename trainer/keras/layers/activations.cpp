#include "trainer/keras/layers/activations.hpp"

#include <fmt/core.h>
#include <algorithm>
#include <array>
#include <numbers>
#include "common/error.hpp"
#include "trainer/keras/layer_classes.hpp"
#include "trainer/ops/softmax.hpp"

namespace stoker::trainer {
namespace {

Tensor leaky_relu(Tensor x, const Term& slope) {
  return ops::where(ops::less(x, 0), x * slope, x);
}

Tensor elu(Tensor x, double alpha) {
  return ops::where(ops::less(0, x), x, alpha * ops::expm1(ops::clip(x, -INFINITY, 0)));
}

// No gradient passes at the bound.
Tensor at_most(Tensor x, double most) {
  return ops::where(ops::less_equal(most, x), most, x);
}

struct NamedActivation {
  std::string_view name;
  Tensor (*function)(Tensor);
};

constexpr auto kActivations = std::to_array<NamedActivation>({
    {"linear", nullptr},
    {"relu", ops::relu},
    {"leaky_relu", [](Tensor x) { return leaky_relu(x, 0.2); }},
    {"relu6", [](Tensor x) { return at_most(ops::relu(x), 6); }},
    {"elu", [](Tensor x) { return elu(x, 1); }},
    {"selu", [](Tensor x) { return 1.0507009873554805 * elu(x, 1.6732632423543772); }},
    {"gelu",
     [](Tensor x) {
       return x * ops::multiply_add(ops::erf(x * (std::numbers::sqrt2 / 2)), 0.5, 0.5);
     }},
    {"silu", [](Tensor x) { return x * ops::sigmoid(x); }},
    {"swish", [](Tensor x) { return x * ops::sigmoid(x); }},
    {"sigmoid", ops::sigmoid},
    {"tanh", ops::tanh},
    {"softplus", ops::softplus},
    {"softsign", [](Tensor x) { return x / (1 + ops::abs(x)); }},
    {"exponential", ops::exp},
    {"softmax", [](Tensor x) { return ops::softmax(x, {x.rank() - 1}); }},
});

LayerRecipe parse_activation_layer(LayerOptions& options) {
  return [activation = parse_activation(options.at("activation"))](const LayerCall& call) {
    return activation(call.input());
  };
}

LayerRecipe parse_relu_layer(LayerOptions& options) {
  const double slope = options.number_from("negative_slope", 0, 0);
  const double threshold = options.number_from("threshold", 0, 0);
  const auto most = options.find("max_value")
                        ? std::optional(options.number_from("max_value", 0, 0))
                        : std::nullopt;
  return [=](const LayerCall& call) {
    const Tensor x = call.input();
    if (slope != 0 && threshold == 0 && !most) return leaky_relu(x, slope);
    Tensor y = threshold == 0 ? ops::relu(x) : ops::where(ops::less_equal(x, threshold), 0, x);
    if (most) y = at_most(y, *most);
    return slope == 0 ? y : y - slope * ops::relu(threshold - x);
  };
}

LayerRecipe parse_leaky_relu_layer(LayerOptions& options) {
  const double slope = options.number_from("negative_slope", 0.3, 0);
  return [=](const LayerCall& call) { return leaky_relu(call.input(), slope); };
}

LayerRecipe parse_prelu_layer(LayerOptions& options) {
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
      if (axis > shape.size())
        call.refuse(R"(shares more axes than its input has. Change "shared_axes".)");
      shape[axis - 1] = 1;
    }
    return ops::relu(x) - call.weight("vars/0", shape, slopes) * ops::relu(-x);
  };
}

LayerRecipe parse_elu_layer(LayerOptions& options) {
  return [alpha = options.number("alpha", 1)](const LayerCall& call) {
    return elu(call.input(), alpha);
  };
}

LayerRecipe parse_softmax_layer(LayerOptions& options) {
  if (const auto axes = options.find("axis"); axes && axes->is_list()) options.refuse("axis");
  const double axis = options.axis();
  return [=](const LayerCall& call) {
    return ops::softmax(call.input(), {call.axis(axis, call.input())});
  };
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
    if (candidate.name == value->text()) return {candidate.function};
    names.emplace_back(candidate.name);
  }
  refuse_unimplemented(*value, "activation", value->text(), names);
}

LayerFamily activation_layers() {
  static constexpr auto kClasses = std::to_array<LayerClass>({
      {"Activation", "activation", parse_activation_layer},
      {"ReLU", "re_lu", parse_relu_layer},
      {"LeakyReLU", "leaky_re_lu", parse_leaky_relu_layer},
      {"PReLU", "p_re_lu", parse_prelu_layer},
      {"ELU", "elu", parse_elu_layer},
      {"Softmax", "softmax", parse_softmax_layer},
  });
  return kClasses;
}

}  // namespace stoker::trainer
