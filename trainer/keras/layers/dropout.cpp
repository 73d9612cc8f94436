#include "trainer/keras/layers/dropout.hpp"

#include <fmt/core.h>
#include <array>
#include "common/text.hpp"
#include "trainer/keras/layer_classes.hpp"
#include "trainer/keras/layers/windows.hpp"

namespace stoker::trainer {
namespace {

// An extent of 0 stands for Keras's None.
Shape mask_shape(const LayerCall& call, Shape noise, Tensor x) {
  bool fits = noise.size() == x.rank();
  for (std::size_t axis = 0; fits && axis < x.rank(); ++axis) {
    if (noise[axis] == 0)
      noise[axis] = x.shape()[axis];
    else
      fits = noise[axis] == 1 || (axis > 0 && noise[axis] == x.shape()[axis]);
  }
  if (fits) return noise;
  call.refuse(fmt::format(
      R"(has a "noise_shape" that does not fit samples of {}. Give each axis null or 1, the batch's first.)",
      format_shape(sample_shape(x))));
}

template <std::size_t kAxes>
LayerRecipe parse_spatial_dropout(LayerOptions& options) {
  options.at("rate");
  require_channels_last(options);
  const DropoutOptions dropout(options, "rate");
  return [=](const LayerCall& call) {
    const Tensor x = call.input(kAxes + 1);
    Shape mask = x.shape();
    std::fill_n(mask.begin() + 1, kAxes, 1);
    return dropout.apply(call, x, mask);
  };
}

LayerRecipe parse_dropout(LayerOptions& options) {
  options.at("rate");
  const DropoutOptions dropout(options, "rate");
  std::optional<Shape> noise;
  if (const auto given = options.find("noise_shape")) {
    noise.emplace();
    for (const JsonValue& item : given->items()) {
      noise->push_back(dump_json(item.json()) == "null" ? 0 : item.whole_number(1));
    }
  }
  return [=](const LayerCall& call) {
    const Tensor x = call.input();
    return dropout.apply(call, x, noise ? mask_shape(call, *noise, x) : x.shape());
  };
}

}  // namespace

DropoutOptions::DropoutOptions(LayerOptions& options, std::string_view rate_key)
    : rate_(options.fraction(rate_key, 0)) {
  if (const auto seed = options.find("seed")) seed_ = seed->whole_number();
  if (rate_ > 0) options.training_effect = TrainingEffect::kDropout;
}

Tensor DropoutOptions::apply(const LayerCall& call, Tensor x, const Shape& mask) const {
  if (rate_ == 0 || !call.is_training) return x;
  return x * ops::where(ops::random_bits(call.trace.random_key(seed_), mask, rate_), 0,
                        1 / (1 - rate_));
}

LayerFamily dropout_layers() {
  static constexpr auto kClasses = std::to_array<LayerClass>({
      {"Dropout", "dropout", parse_dropout},
      {"SpatialDropout1D", "spatial_dropout1d", parse_spatial_dropout<1>},
      {"SpatialDropout2D", "spatial_dropout2d", parse_spatial_dropout<2>},
  });
  return kClasses;
}

}  // namespace stoker::trainer
