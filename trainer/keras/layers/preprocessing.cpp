// Layers that scale and shift by numbers that training leaves alone.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "common/text.hpp"
#include "trainer/keras/layer_classes.hpp"
#include "trainer/keras/layers/axes.hpp"

namespace stoker::trainer {
namespace {

struct GivenArray {
  Shape shape;
  std::vector<float> values;

  // In a shape with as many values, which must spread over `x` and be the same for each sample.
  Tensor over(const LayerCall& call, Tensor x, const Shape& laid_out) const {
    const Shape sample = with_batch(1, sample_shape(x));
    const auto fits = [](std::uint64_t own, std::uint64_t its) { return own == 1 || own == its; };
    if (laid_out.size() > sample.size() ||
        !std::equal(laid_out.rbegin(), laid_out.rend(), sample.rbegin(), fits)) {
      call.refuse(fmt::format(
          "has values in the shape {} for samples of {}. Give one, or one for each channel.",
          format_shape(shape), format_shape(sample_shape(x))));
    }
    return ops::table(call.graph(), laid_out, values);
  }
};

// A number, lists of them, or a NumPy array as Keras saves it.
GivenArray parse_given_array(JsonValue value) {
  if (value.is_object()) value = value.at("config").at("value");
  GivenArray array;
  std::vector level{value};
  while (level.front().is_list()) {
    array.shape.push_back(level.front().items().size());
    std::vector<JsonValue> next;
    for (const JsonValue& list : level) {
      const std::vector<JsonValue> items = list.items();
      if (items.empty() || items.size() != array.shape.back()) {
        list.refuse("a list with values, as long as those beside it");
      }
      next.insert(next.end(), items.begin(), items.end());
    }
    level = std::move(next);
  }
  for (const JsonValue& item : level) array.values.push_back(static_cast<float>(item.number()));
  return array;
}

LayerRecipe parse_rescaling(LayerOptions& options) {
  const GivenArray scale = parse_given_array(options.at("scale"));
  const auto given = options.find("offset");
  const GivenArray offset = given ? parse_given_array(*given) : GivenArray{{}, {0}};
  return [=](const LayerCall& call) {
    const Tensor x = call.any_input();
    return ops::multiply_add(x, scale.over(call, x, scale.shape),
                             offset.over(call, x, offset.shape));
  };
}

// The mean and the variance.
using Moments = std::array<Tensor, 2>;

// What `adapt` found is among the weights, and with it a count that nothing reads.
Moments adapted_moments(const LayerCall& call, Tensor x, const Axes& axes) {
  const auto fixed = [&](const std::string& path, const Shape& shape, double start) {
    return call.weight(path, shape, {{Initializer::Distribution::kConstant, start}, {}, false});
  };
  const Tensor mean = fixed("vars/0", extents_along(x, axes), 0);
  const Tensor variance = fixed("vars/1", extents_along(x, axes), 1);
  fixed("vars/2", {}, 0);
  return {ops::reshape(mean, spread_along(x, axes)), ops::reshape(variance, spread_along(x, axes))};
}

// An array with fewer axes than are named lies along the last of them.
Tensor given_moment(const LayerCall& call, Tensor x, const Axes& axes, const GivenArray& array) {
  Shape shape(x.rank(), 1);
  for (std::size_t i = 1; i <= array.shape.size(); ++i) {
    shape[axes[axes.size() - i]] = array.shape[array.shape.size() - i];
  }
  return array.over(call, x, shape);
}

LayerRecipe parse_normalization(LayerOptions& options) {
  options.skip("axis");
  const KerasAxes named = options.has_null("axis") ? KerasAxes{} : parse_axes(options);
  const bool inverts = options.boolean("invert", false);
  std::vector<GivenArray> given;
  if (options.find("mean") || options.find("variance")) {
    given = {parse_given_array(options.at("mean")), parse_given_array(options.at("variance"))};
    if (given[0].shape.size() > named.size()) {
      options.at("mean").refuse(R"(an array with no more axes than "axis" names)");
    }
    if (given[1].shape != given[0].shape || std::ranges::min(given[1].values) < 0) {
      options.at("variance").refuse(R"(0 or more for each "mean")");
    }
  }
  return [=](const LayerCall& call) {
    constexpr double kLeastDeviation = 1e-7;
    const Tensor x = call.any_input();
    const Axes axes = axes_of(x, named);
    const auto [mean, variance] = given.empty() ? adapted_moments(call, x, axes)
                                                : Moments{given_moment(call, x, axes, given[0]),
                                                          given_moment(call, x, axes, given[1])};
    const Tensor deviation = ops::maximum(ops::sqrt(variance), kLeastDeviation);
    return inverts ? ops::multiply_add(x, deviation, mean) : (x - mean) * (1 / deviation);
  };
}

}  // namespace

LayerFamily preprocessing_layers() {
  static constexpr auto kClasses = std::to_array<LayerClass>({
      {"Rescaling", "rescaling", parse_rescaling, kConvertsIntegers | kPassesMask},
      {"Normalization", "normalization", parse_normalization, kConvertsIntegers | kPassesMask},
  });
  return kClasses;
}

}  // namespace stoker::trainer
