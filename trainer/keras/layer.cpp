#include "trainer/keras/layer.hpp"

#include <fmt/core.h>

#include <cmath>

#include "common/error.hpp"
#include "common/text.hpp"
#include "trainer/keras/initializers.hpp"

namespace stoker::trainer {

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
  const auto axes = static_cast<double>(x.rank());
  const double place = keras_axis < 0 ? keras_axis + axes : keras_axis;
  if (place < 1 || place >= axes || place != std::floor(place)) {
    refuse(fmt::format(R"(cannot work along axis {} of samples of {}. Change "axis".)", keras_axis,
                       format_shape(sample_shape(x))));
  }
  return static_cast<std::size_t>(place);
}

Tensor LayerCall::weight(const std::string& path, const Shape& shape,
                         const WeightOptions& options) const {
  if (options.initializer.distribution == Initializer::Distribution::kOrthogonal &&
      shape.size() < 2) {
    refuse("draws a vector as orthogonal, which only a matrix can be. Change its initializer.");
  }
  return trace.weight({weight_group + "/" + path, shape, options.initializer,
                       trainable && options.trainable, options.regularizer});
}

void LayerCall::update(const std::string& path, Tensor value) const {
  trace.update(weight_group + "/" + path, value);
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
  return options;
}

}  // namespace stoker::trainer
