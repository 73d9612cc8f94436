#include "trainer/keras/layer.hpp"

#include <fmt/core.h>

#include <cmath>

#include "common/error.hpp"
#include "common/text.hpp"
#include "trainer/keras/initializers.hpp"

namespace stoker::trainer {

LayerSite::LayerSite(Graph& graph, std::string subject, std::string weight_group, bool trainable)
    : graph_(graph),
      subject_(std::move(subject)),
      weight_group_(std::move(weight_group)),
      trainable_(trainable) {}

TensorId LayerSite::weight(const std::string& path, const Shape& shape,
                           const WeightOptions& options) {
  if (!weights_.contains(path)) {
    if (options.initializer.distribution == Initializer::Distribution::kOrthogonal &&
        shape.size() < 2) {
      refuse("draws a vector as orthogonal, which only a matrix can be. Change its initializer.");
    }
    weights_[path] = {graph_.add_weight(weight_group_ + "/" + path, shape, options.initializer,
                                        trainable_ && options.trainable, options.regularizer),
                      shape};
  }
  const TensorView& made = weights_.at(path);
  if (made.shape != shape) {
    refuse(fmt::format("is shared by inputs that need weights of {} and of {}. Use two layers.",
                       format_shape(made.shape), format_shape(shape)));
  }
  return made.id;
}

const TensorView& LayerSite::only_input(std::span<const TensorView> inputs,
                                        std::size_t axes) const {
  if (inputs.size() != 1) {
    refuse(fmt::format("takes one input, not {}. Join them with Concatenate.", inputs.size()));
  }
  const Shape& shape = inputs.front().shape;
  if (axes > 0 ? shape.size() != axes : shape.empty()) {
    refuse(fmt::format("takes samples with {} axes, channels last, but gets {}. Change its input.",
                       axes > 0 ? std::to_string(axes) : "one or more", format_shape(shape)));
  }
  return inputs.front();
}

std::size_t LayerSite::sample_axis(double keras_axis, const Shape& shape) const {
  const auto axes = static_cast<double>(shape.size());
  const double place = keras_axis < 0 ? keras_axis + axes : keras_axis - 1;
  if (place < 0 || place >= axes || place != std::floor(place)) {
    refuse(fmt::format(R"(cannot work along axis {} of samples of {}. Change "axis".)", keras_axis,
                       format_shape(shape)));
  }
  return static_cast<std::size_t>(place);
}

void LayerSite::refuse(std::string_view problem) const {
  throw SpecError(fmt::format("{} {}", subject_, problem));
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
