#include "trainer/keras/layers/normalization.hpp"

#include <fmt/format.h>

#include <array>

#include "common/text.hpp"
#include "trainer/keras/layer_classes.hpp"
#include "trainer/keras/layers/axes.hpp"
#include "trainer/keras/layers/masks.hpp"
#include "trainer/ops/normalize.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {
namespace {

Initializer all_ones() {
  return {Initializer::Distribution::kConstant, 1};
}

// A layer's weights, which Keras numbers as it makes them, each in a shape that broadcasts.
struct NumberedWeights {
  Tensor next(const WeightOptions& how) {
    return ops::reshape(call.weight(fmt::format("vars/{}", count++), filed, how), spread);
  }

  const LayerCall& call;
  Shape filed;
  Shape spread;
  int count = 0;
};

// The options that batch, layer and group norm share.
struct ScaleAndOffset {
  explicit ScaleAndOffset(LayerOptions& options)
      : epsilon(options.positive("epsilon", 1e-3)),
        has_scale(options.boolean("scale", true)),
        has_offset(options.boolean("center", true)),
        gamma(options.weight("gamma", all_ones())),
        beta(options.weight("beta")) {}

  std::pair<Term, Term> terms(NumberedWeights& weights) const {
    const Term scale = has_scale ? Term(weights.next(gamma)) : 1;
    return {scale, has_offset ? Term(weights.next(beta)) : 0};
  }

  double epsilon;
  bool has_scale;
  bool has_offset;
  WeightOptions gamma;
  WeightOptions beta;
};

WeightOptions moving_statistic(LayerOptions& options, const std::string& stem,
                               const Initializer& fallback) {
  return {options.initializer(stem, fallback), {}, false};
}

Tensor over_root_mean_square(Tensor x, Tensor of, const Axes& axes, double epsilon) {
  return x * (1 / ops::sqrt(ops::mean(ops::square(ops::as_float32(of)), axes) + epsilon));
}

LayerRecipe parse_batch_normalization(LayerOptions& options) {
  const double keras_axis = options.axis();
  const ScaleAndOffset affine(options);
  const double momentum = options.number_from("momentum", 0.99, 0, 1);
  const WeightOptions means = moving_statistic(options, "moving_mean", {});
  const WeightOptions variances = moving_statistic(options, "moving_variance", all_ones());
  options.require_default("renorm", "false");
  options.skip("renorm_momentum");  // idle without "renorm"
  options.skip("synchronized");     // statistics are always of all ranks' samples
  options.training_effect = TrainingEffect::kBatchStatistics;
  return [=](const LayerCall& call) {
    const Tensor x = call.input();
    const Axes kept = axes_of(x, {keras_axis});
    NumberedWeights weights{call, extents_along(x, kept), spread_along(x, kept)};
    const auto [scale, offset] = affine.terms(weights);
    const Tensor mean = weights.next(means);
    const Tensor variance = weights.next(variances);
    if (!call.is_training || !call.trainable) {
      return ops::multiply_add(x - mean, scale / ops::sqrt(variance + affine.epsilon), offset);
    }
    // Keras averages the batch's own variance, where PyTorch averages the unbiased one.
    const Axes others = axes_other_than(x, kept);
    const auto mask = mask_by_step(call, call.values.front());
    const ops::Normalized batch =
        mask ? normalize_unmasked(x, *mask, others, affine.epsilon, scale, offset)
             : ops::normalize(x, others, affine.epsilon, scale, offset);
    call.update(fmt::format("vars/{}", weights.count - 2),
                mean * momentum + batch.mean * (1 - momentum));
    call.update(fmt::format("vars/{}", weights.count - 1),
                variance * momentum + batch.variance * (1 - momentum));
    return batch.output;
  };
}

LayerRecipe parse_layer_normalization(LayerOptions& options) {
  const KerasAxes named = parse_axes(options);
  const ScaleAndOffset affine(options);
  const bool only_scales = options.boolean("rms_scaling", false);
  return [=](const LayerCall& call) {
    const Tensor x = call.input();
    const Axes axes = axes_of(x, named);
    NumberedWeights weights{call, extents_along(x, axes), spread_along(x, axes)};
    if (only_scales) {  // by the deviation, whatever its name says
      const Tensor centred = x - ops::mean(x, axes);
      return over_root_mean_square(x, centred, axes, affine.epsilon) * weights.next(affine.gamma);
    }
    const auto [scale, offset] = affine.terms(weights);
    return ops::normalize(x, axes, affine.epsilon, scale, offset).output;
  };
}

LayerRecipe parse_group_normalization(LayerOptions& options) {
  const double keras_axis = options.axis();
  const ScaleAndOffset affine(options);
  const auto given = options.find("groups");
  const bool is_by_channel = given && given->number() == -1;
  const std::uint64_t asked = given && !is_by_channel ? given->whole_number(1) : 32;
  return [=](const LayerCall& call) {
    const Tensor x = call.input();
    const std::size_t axis = call.axis(keras_axis, x);
    const std::uint64_t channels = x.shape()[axis];
    const std::uint64_t groups = is_by_channel ? channels : asked;
    if (channels % groups != 0) {
      call.refuse(fmt::format(R"(cannot divide {} into {} groups. Change "groups".)",
                              counted(channels, "channel"), groups));
    }
    Shape shape = x.shape();
    shape[axis] = channels / groups;
    shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), groups);
    const Tensor grouped = ops::reshape(x, shape);
    NumberedWeights weights{call, {channels}, spread_along(grouped, {axis, axis + 1})};
    const auto [scale, offset] = affine.terms(weights);
    const Axes axes = axes_other_than(grouped, {0, axis});
    return ops::reshape(ops::normalize(grouped, axes, affine.epsilon, scale, offset).output,
                        x.shape());
  };
}

LayerRecipe parse_rms_normalization(LayerOptions& options) {
  const KerasAxes named = parse_axes(options);
  const double epsilon = options.positive("epsilon", 1e-6);
  return [=](const LayerCall& call) {
    const Tensor x = call.input();
    const Axes axes = axes_of(x, named);
    if (axes.empty() || axes.front() + axes.size() != x.rank()) {
      call.refuse(R"(works along other axes than the last ones, where Keras misplaces its scale. )"
                  R"(Change "axis", with a Permute before the layer.)");
    }
    return over_root_mean_square(x, x, axes, epsilon) *
           call.weight("vars/0", extents_along(x, axes), {all_ones()});
  };
}

LayerRecipe parse_unit_normalization(LayerOptions& options) {
  return [named = parse_axes(options)](const LayerCall& call) {
    return to_unit_length(call.input(), axes_of(call.input(), named), 1e-12);
  };
}

}  // namespace

Tensor to_unit_length(Tensor x, const Axes& axes, double epsilon) {
  const Tensor squares = ops::sum(ops::square(ops::as_float32(x)), axes);
  return x * (1 / ops::sqrt(ops::maximum(squares, epsilon * epsilon)));
}

LayerFamily normalization_layers() {
  static constexpr auto kClasses = std::to_array<LayerClass>({
      {"BatchNormalization", "batch_normalization", parse_batch_normalization,
       kConvertsIntegers | kPassesMask | kReadsMask},
      {"LayerNormalization", "layer_normalization", parse_layer_normalization, kPassesMask},
      {"GroupNormalization", "group_normalization", parse_group_normalization, kPassesMask},
      {"RMSNormalization", "rms_normalization", parse_rms_normalization},
      {"UnitNormalization", "unit_normalization", parse_unit_normalization, kPassesMask},
  });
  return kClasses;
}

}  // namespace stoker::trainer
