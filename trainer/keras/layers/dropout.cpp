#include "trainer/keras/layers/dropout.hpp"

#include <fmt/format.h>
#include <algorithm>
#include <array>
#include <cmath>
#include "common/text.hpp"
#include "trainer/keras/layer_classes.hpp"
#include "trainer/keras/layers/activation_functions.hpp"
#include "trainer/keras/layers/windows.hpp"

namespace stoker::trainer {
namespace {

class NoiseShape {
 public:
  explicit NoiseShape(LayerOptions& options) {
    const auto given = options.find("noise_shape");
    if (!given) return;
    extents_.emplace();
    for (const JsonValue& item : given->items()) {
      extents_->push_back(dump_json(item.json()) == "null" ? 0 : item.whole_number(1));
    }
  }

  // A short one lies along the last axes. Keras would fill its nulls from the first ones.
  Shape over(const LayerCall& call, Tensor x) const {
    if (!extents_) return x.shape();
    Shape mask = *extents_;
    bool fits = mask.size() == x.rank() || (mask.size() < x.rank() && element_count(mask) > 0);
    if (fits) mask.insert(mask.begin(), x.rank() - mask.size(), 1);
    for (std::size_t axis = 0; fits && axis < x.rank(); ++axis) {
      fits = mask[axis] <= 1 || (axis > 0 && mask[axis] == x.shape()[axis]);
      if (mask[axis] == 0) mask[axis] = x.shape()[axis];
    }
    if (fits) return mask;
    call.refuse(fmt::format(R"(has a "noise_shape" that does not fit samples of {}. )"
                            "Give each axis null or 1, the batch's first.",
                            format_shape(sample_shape(x))));
  }

 private:
  std::optional<Shape> extents_;  // 0 stands for null
};

DropoutOptions parse_rate(LayerOptions& options) {
  options.at("rate");
  return {options, "rate"};
}

LayerRecipe parse_dropout(LayerOptions& options) {
  return [dropout = parse_rate(options), noise = NoiseShape(options)](const LayerCall& call) {
    return dropout.apply(call, call.input(), noise.over(call, call.input()));
  };
}

template <std::size_t kAxes>
LayerRecipe parse_spatial_dropout(LayerOptions& options) {
  const DataFormat format = kAxes > 1 ? DataFormat(options) : DataFormat();
  return [=, dropout = parse_rate(options)](const LayerCall& call) {
    const Tensor x = call.input(kAxes + 1);
    Shape mask = x.shape();
    std::fill_n(&mask[format.first_spatial_axis()], kAxes, 1);
    return dropout.apply(call, x, mask);
  };
}

// Drops to where SELU saturates, and then restores the mean and the variance.
LayerRecipe parse_alpha_dropout(LayerOptions& options) {
  return [dropout = parse_rate(options), noise = NoiseShape(options)](const LayerCall& call) {
    const Tensor x = call.input();
    const Shape mask = noise.over(call, x);
    if (dropout.is_idle(call)) return x;
    constexpr double kFloor = -kSeluAlpha * kSeluScale;
    const double rate = dropout.rate();
    const double gain = 1 / std::sqrt((1 - rate) * (1 + rate * kFloor * kFloor));
    const Tensor drops = ops::random_bits(dropout.next_key(call), mask, rate);
    return ops::multiply_add(ops::where(drops, kFloor, x), gain, -gain * kFloor * rate);
  };
}

LayerRecipe parse_gaussian_dropout(LayerOptions& options) {
  return [dropout = parse_rate(options)](const LayerCall& call) {
    const Tensor x = call.any_input();
    if (dropout.is_idle(call)) return x;
    const Tensor draws = ops::random_normal(dropout.next_key(call), x.shape());
    return x * ops::multiply_add(draws, std::sqrt(dropout.rate() / (1 - dropout.rate())), 1);
  };
}

LayerRecipe parse_gaussian_noise(LayerOptions& options) {
  options.at("stddev");
  const DropoutOptions noise(options, options.number_from("stddev", 0, 0, 1));  // Keras's bounds
  return [=](const LayerCall& call) {
    const Tensor x = call.any_input();
    if (noise.is_idle(call)) return x;
    return ops::multiply_add(ops::random_normal(noise.next_key(call), x.shape()), noise.rate(), x);
  };
}

LayerRecipe parse_activity_regularization(LayerOptions& options) {
  if (options.activity.is_active()) options.refuse("activity_regularizer");
  options.activity = {static_cast<float>(options.number_from("l1", 0, 0)),
                      static_cast<float>(options.number_from("l2", 0, 0))};
  return [](const LayerCall& call) { return call.any_input(); };
}

}  // namespace

DropoutOptions::DropoutOptions(LayerOptions& options, double rate) : rate_(rate) {
  if (const auto seed = options.find("seed")) seed_ = seed->whole_number();
  if (rate_ > 0) options.training_effect = TrainingEffect::kDropout;
}

Tensor DropoutOptions::apply(const LayerCall& call, Tensor x, const Shape& mask) const {
  if (is_idle(call)) return x;
  return x * ops::where(ops::random_bits(next_key(call), mask, rate_), 0, 1 / (1 - rate_));
}

LayerFamily dropout_layers() {
  static constexpr auto kClasses = std::to_array<LayerClass>({
      {"Dropout", "dropout", parse_dropout, kPassesMask},
      {"SpatialDropout1D", "spatial_dropout1d", parse_spatial_dropout<1>, kPassesMask},
      {"SpatialDropout2D", "spatial_dropout2d", parse_spatial_dropout<2>, kPassesMask},
      {"SpatialDropout3D", "spatial_dropout3d", parse_spatial_dropout<3>, kPassesMask},
      {"AlphaDropout", "alpha_dropout", parse_alpha_dropout, kPassesMask},
      {"GaussianDropout", "gaussian_dropout", parse_gaussian_dropout, kPassesMask},
      {"GaussianNoise", "gaussian_noise", parse_gaussian_noise, kPassesMask},
      {"ActivityRegularization", "activity_regularization", parse_activity_regularization,
       kPassesMask},
  });
  return kClasses;
}

}  // namespace stoker::trainer
