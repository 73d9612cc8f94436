#include <fmt/core.h>
#include <array>
#include "trainer/keras/layer_classes.hpp"
#include "trainer/ops/normalize.hpp"

namespace stoker::trainer {
namespace {

WeightOptions moving_statistic(LayerOptions& options, const std::string& stem,
                               const Initializer& fallback) {
  return {options.initializer(stem, fallback), {}, false};
}

LayerRecipe parse_batch_normalization(LayerOptions& options) {
  const Initializer ones{Initializer::Distribution::kConstant, 1};
  const double keras_axis = options.axis();
  const double epsilon = options.positive("epsilon", 1e-3);
  const double momentum = options.number_from("momentum", 0.99, 0, 1);
  const bool has_scales = options.boolean("scale", true);
  const bool has_offsets = options.boolean("center", true);
  const WeightOptions scales = options.weight("gamma", ones);
  const WeightOptions offsets = options.weight("beta");
  const WeightOptions means = moving_statistic(options, "moving_mean", {});
  const WeightOptions variances = moving_statistic(options, "moving_variance", ones);
  options.require_default("renorm", "false");
  options.skip("renorm_momentum");  // idle without "renorm"
  options.skip("synchronized");     // there is one device
  options.training_effect = TrainingEffect::kBatchStatistics;
  return [=](const LayerCall& call) {
    const Tensor x = call.input();
    const std::size_t axis = call.axis(keras_axis, x);
    Shape shape(x.rank(), 1);
    shape[axis] = x.shape()[axis];
    int count = 0;
    const auto next_weight = [&](const WeightOptions& how) {
      return ops::reshape(call.weight(fmt::format("vars/{}", count++), {shape[axis]}, how), shape);
    };
    const Term scale = has_scales ? Term(next_weight(scales)) : 1;
    const Term offset = has_offsets ? Term(next_weight(offsets)) : 0;
    const Tensor mean = next_weight(means);
    const Tensor variance = next_weight(variances);
    if (!call.is_training || !call.trainable) {
      return ops::multiply_add(x - mean, scale / ops::sqrt(variance + epsilon), offset);
    }
    Axes others;
    for (std::size_t other = 0; other < x.rank(); ++other) {
      if (other != axis) others.push_back(other);
    }
    // Keras averages the batch's own variance, where PyTorch averages the unbiased one.
    const ops::Normalized batch = ops::normalize(x, others, epsilon, scale, offset);
    call.update(fmt::format("vars/{}", count - 2), mean * momentum + batch.mean * (1 - momentum));
    call.update(fmt::format("vars/{}", count - 1),
                variance * momentum + batch.variance * (1 - momentum));
    return batch.output;
  };
}

}  // namespace

LayerFamily normalization_layers() {
  static constexpr auto kClasses = std::to_array<LayerClass>({
      {"BatchNormalization", "batch_normalization", parse_batch_normalization, kConvertsIntegers},
  });
  return kClasses;
}

}  // namespace stoker::trainer
