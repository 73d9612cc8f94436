#include "trainer/keras/layer.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/error.hpp"
#include "common/text.hpp"
#include "trainer/keras/initializers.hpp"
#include "trainer/keras/layers/axes.hpp"
#include "trainer/keras/layers/masks.hpp"

namespace stoker::trainer {

Value LayerCall::value_of(const Argument& argument) const {
  if (argument.kind == Argument::Kind::kTensor) return reads[argument.read];
  if (argument.kind != Argument::Kind::kNumbers) {
    refuse(fmt::format(R"(takes a tensor or numbers as "{}". Change its call.)", argument.name));
  }
  const std::vector<float> numbers(argument.numbers.begin(), argument.numbers.end());
  const bool is_real = dtype_kind(argument.dtype) >= NumberKind::kFloat;
  return {ops::table(graph(), argument.shape, numbers), std::nullopt,
          is_real ? DType::kFloat32 : argument.dtype};
}

std::vector<Value> LayerCall::values_of(const Argument& argument) const {
  if (argument.kind != Argument::Kind::kList && argument.kind != Argument::Kind::kMap) {
    return {value_of(argument)};
  }
  std::vector<Value> all;
  for (const Argument& item : argument.items) {
    std::ranges::move(values_of(item), std::back_inserter(all));
  }
  return all;
}

std::optional<Value> LayerCall::argument(std::string_view name) const {
  const Argument* given = saved->find(name);
  return given != nullptr ? std::optional(value_of(*given)) : std::nullopt;
}

std::optional<Tensor> LayerCall::mask_argument(std::string_view name) const {
  const auto given = argument(name);
  return given ? std::optional(mask_of(*given)) : std::nullopt;
}

bool LayerCall::flag(std::string_view name) const {
  const Argument* given = saved->find(name);
  if (given != nullptr && (given->numbers.size() != 1 || !given->shape.empty())) {
    refuse(fmt::format(R"(takes true or false as "{}". Change its call.)", name));
  }
  return given != nullptr && given->numbers.front() != 0;
}

std::vector<Tensor> LayerCall::inputs() const {
  std::vector<Tensor> tensors;
  tensors.reserve(values.size());
  for (const Value& value : values) tensors.push_back(value.tensor);
  return tensors;
}

Tensor LayerCall::any_input() const {
  if (values.size() != 1) {
    refuse(fmt::format("takes one input, not {}. Join them with Concatenate.", values.size()));
  }
  return values.front().tensor;
}

Tensor LayerCall::input(std::size_t axes) const {
  const Shape shape = sample_shape(any_input());
  if (axes > 0 ? shape.size() != axes : shape.empty()) {
    refuse(fmt::format("takes samples with {} axes, channels last, but gets {}. Change its input.",
                       axes > 0 ? std::to_string(axes) : "one or more", format_shape(shape)));
  }
  return any_input();
}

std::size_t LayerCall::axis(double keras_axis, Tensor x) const {
  return axes_of(x, {keras_axis}).front();
}

Tensor LayerCall::weight(const std::string& path, const Shape& shape,
                         const WeightOptions& options) const {
  if (options.initializer.distribution == Initializer::Distribution::kOrthogonal &&
      shape.size() < 2) {
    refuse("draws a vector as orthogonal, which only a matrix can be. Change its initializer.");
  }
  if (options.initializer.distribution == Initializer::Distribution::kIdentity &&
      shape.size() != 2) {
    refuse("starts a weight as the identity, which only a matrix can be. Change its initializer.");
  }
  return trace.weight({weight_group + "/" + path, shape, options.initializer,
                       trainable && options.trainable, options.regularizer,
                       options.constraint.on(graph(), shape)});
}

void LayerCall::update(const std::string& path, Tensor value) const {
  trace.update(weight_group + "/" + path, value);
}

void LayerCall::penalize(const Regularizer& regularizer, Tensor activity) const {
  if (!regularizer.is_active()) return;
  const double rows = activity.rank() > 0 ? static_cast<double>(activity.shape()[0]) : 1;
  trace.penalize(penalty_of(regularizer, activity) * (folded_steps / rows));
}

Initializer LayerOptions::initializer(const std::string& stem, const Initializer& fallback) {
  const std::string key = stem + "_initializer";
  // To Keras, null is the default of all weights, and not of this one.
  Initializer chosen = has_null(key) ? glorot_uniform() : fallback;
  if (const auto given = find(key); given && draws_weights) {
    attempt([&] { chosen = parse_initializer(*given); });
  }
  return chosen;
}

WeightOptions LayerOptions::weight(const std::string& stem, const Initializer& fallback) {
  WeightOptions options{initializer(stem, fallback)};
  if (const auto given = find(stem + "_regularizer")) {
    attempt([&] { options.regularizer = parse_regularizer(*given); });
  }
  if (const auto given = find(stem + "_constraint")) {
    attempt([&] { options.constraint = ConstraintOptions(*given); });
  }
  return options;
}

}  // namespace stoker::trainer
