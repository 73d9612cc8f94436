#include "trainer/keras/regularizing_layers.hpp"

#include <fmt/core.h>

#include "common/text.hpp"
#include "trainer/keras/windows.hpp"
#include "trainer/model/elementwise.hpp"
#include "trainer/model/normalization.hpp"

namespace stoker::trainer {
namespace {

using Inputs = std::span<const TensorView>;

constexpr std::string_view kOrInKeras = "or train this model in Keras, fed by Loader.keras().";

WeightOptions moving_statistic(LayerOptions& options, const std::string& stem,
                               const Initializer& fallback) {
  return {options.initializer(stem, fallback), {}, false};
}

// How many of a sample's first axes share a mask. An extent of 0 stands for Keras's None.
std::size_t axes_sharing_a_mask(const LayerSite& site, const Shape& noise, const Shape& sample) {
  bool fits = noise.size() == sample.size() + 1 && noise.front() == 0;
  std::size_t shared = 0;
  while (fits && shared < sample.size() && noise[shared + 1] == 1) ++shared;
  for (std::size_t axis = shared; fits && axis < sample.size(); ++axis) {
    fits = noise[axis + 1] == 0 || noise[axis + 1] == sample[axis];
  }
  if (fits) return shared;
  site.refuse(fmt::format(
      R"(has a "noise_shape" that the trainer does not implement for samples of {}. Use null for )"
      "the batch, and 1 only for the axes right after it, {}",
      format_shape(sample), kOrInKeras));
}

LayerRecipe parse_spatial_dropout(LayerOptions& options, std::size_t axes) {
  options.at("rate");
  require_channels_last(options);
  const DropoutOptions dropout(options, "rate");
  return [=](LayerSite& site, Inputs inputs) {
    return dropout.apply(site.graph(), site.only_input(inputs, axes + 1), axes);
  };
}

}  // namespace

LayerRecipe parse_batch_normalization(LayerOptions& options) {
  const Initializer ones{Initializer::Distribution::kConstant, 1};
  const double axis = options.axis();
  const NormalizationSettings settings{
      {.epsilon = static_cast<float>(options.positive("epsilon", 1e-3))},
      options.number_from("momentum", 0.99, 0, 1),
      options.boolean("scale", true),
      options.boolean("center", true)};
  const WeightOptions scales = options.weight("gamma", ones);
  const WeightOptions offsets = options.weight("beta");
  const WeightOptions means = moving_statistic(options, "moving_mean", {});
  const WeightOptions variances = moving_statistic(options, "moving_variance", ones);
  options.require_default("renorm", "false");
  options.skip("renorm_momentum");  // idle without "renorm"
  options.skip("synchronized");     // there is one device
  options.training_effect = TrainingEffect::kBatchStatistics;
  return [=](LayerSite& site, Inputs inputs) {
    const TensorView& input = site.only_input(inputs);
    if (site.sample_axis(axis, input.shape) + 1 != input.shape.size()) {
      site.refuse(
          fmt::format(R"(has "axis": {}, and the trainer implements only the last. Change it, {})",
                      axis, kOrInKeras));
    }
    NormalizationSettings sized = settings;
    sized.shape.channels = input.shape.back();
    sized.shape.positions = element_count(input.shape) / input.shape.back();
    sized.frozen = !site.trainable();
    int count = 0;
    const auto next_weight = [&](const WeightOptions& how) {
      return site.weight(fmt::format("vars/{}", count++), {input.shape.back()}, how);
    };
    std::vector<TensorId> reads{input.id};
    if (settings.has_scales) reads.push_back(next_weight(scales));
    if (settings.has_offsets) reads.push_back(next_weight(offsets));
    const std::vector<TensorId> updated{next_weight(means), next_weight(variances)};
    return site.graph().add_node(normalization_operation(sized), reads, input.shape, updated);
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
  return [=](LayerSite& site, Inputs inputs) {
    const TensorView& input = site.only_input(inputs);
    return dropout.apply(site.graph(), input,
                         noise ? axes_sharing_a_mask(site, *noise, input.shape) : 0);
  };
}

LayerRecipe parse_spatial_dropout_1d(LayerOptions& options) {
  return parse_spatial_dropout(options, 1);
}

LayerRecipe parse_spatial_dropout_2d(LayerOptions& options) {
  return parse_spatial_dropout(options, 2);
}

DropoutOptions::DropoutOptions(LayerOptions& options, std::string_view rate_key)
    : rate_(options.fraction(rate_key, 0)) {
  if (const auto seed = options.find("seed")) seed_ = seed->whole_number();
  if (rate_ > 0) options.training_effect = TrainingEffect::kDropout;
}

TensorView DropoutOptions::apply(Graph& graph, const TensorView& input,
                                 std::size_t shared_axes) const {
  if (rate_ == 0) return input;
  const auto first = input.shape.begin();
  const std::size_t rows =
      element_count(Shape(first, first + static_cast<std::ptrdiff_t>(shared_axes)));
  return graph.add_node(
      dropout_operation({rate_, rows, element_count(input.shape) / rows, graph.dropouts++, seed_}),
      {input.id}, input.shape);
}

}  // namespace stoker::trainer
