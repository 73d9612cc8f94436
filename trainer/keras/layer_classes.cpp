#include "trainer/keras/layer_classes.hpp"

#include <algorithm>
#include <array>

#include "trainer/keras/activations.hpp"
#include "trainer/keras/initializers.hpp"
#include "trainer/keras/recurrent_layers.hpp"
#include "trainer/keras/regularizing_layers.hpp"
#include "trainer/keras/shaping_layers.hpp"
#include "trainer/keras/windows.hpp"
#include "trainer/model/operations.hpp"
#include "trainer/model/pooling.hpp"

namespace stoker::trainer {
namespace {

using Inputs = std::span<const TensorView>;

// What Dense and the convolutions share.
struct KernelAndBias {
  explicit KernelAndBias(LayerOptions& options)
      : has_bias(options.boolean("use_bias", true)),
        kernel(options.weight("kernel", glorot_uniform())),
        bias(options.weight("bias")) {
    options.attempt([&] { activation = parse_activation(options.find("activation")); });
  }

  std::vector<TensorId> operands(LayerSite& site, const TensorView& input,
                                 const Shape& kernel_shape) const {
    std::vector<TensorId> ids{input.id, site.weight("vars/0", kernel_shape, kernel)};
    if (has_bias) ids.push_back(site.weight("vars/1", {kernel_shape.back()}, bias));
    return ids;
  }

  Activation activation;
  bool has_bias;
  WeightOptions kernel;
  WeightOptions bias;
};

LayerRecipe parse_dense(LayerOptions& options) {
  const std::size_t units = options.at("units").whole_number(1, kMostUnits);
  const KernelAndBias weights(options);
  return [=](LayerSite& site, Inputs inputs) {
    const TensorView& input = site.only_input(inputs);
    const std::size_t width = input.shape.back();
    Shape shape = input.shape;
    shape.back() = units;
    const TensorView sums =
        site.graph().add_node(dense_operation(element_count(input.shape) / width, width, units),
                              weights.operands(site, input, {width, units}), shape);
    return apply_activation(weights.activation, site.graph(), sums);
  };
}

template <std::size_t kAxes>
LayerRecipe parse_convolution(LayerOptions& options) {
  const std::size_t filters = options.at("filters").whole_number(1, kMostUnits);
  const Shape ones(kAxes, 1);
  const WindowOptions sliding{
      parse_extents(options.at("kernel_size"), kAxes), parse_extents(options, "strides", ones),
      parse_extents(options, "dilation_rate", ones), parse_padding(options, kAxes == 1)};
  if (sliding.strides != ones && sliding.dilation != ones) {
    options.at("strides").refuse(R"(1 where "dilation_rate" is not, as Keras demands)");
  }
  require_channels_last(options);
  options.require_default("groups", "1");
  const KernelAndBias weights(options);
  return [=](LayerSite& site, Inputs inputs) {
    const TensorView& input = site.only_input(inputs, kAxes + 1);
    const Window window = place_window(site, sliding, input.shape);
    Shape kernel_shape = sliding.size;
    kernel_shape.push_back(window.channels);
    kernel_shape.push_back(filters);
    // Inside the convolution, a ReLU costs no pass over memory and no second buffer.
    const bool rectify = weights.activation.kind == ActivationKind::kRelu;
    const TensorView result = site.graph().add_node(
        convolution_operation({0, window, filters, weights.has_bias, rectify}),
        weights.operands(site, input, kernel_shape), window_output_shape(window, kAxes, filters));
    return rectify ? result : apply_activation(weights.activation, site.graph(), result);
  };
}

template <PoolingKind kKind, std::size_t kAxes>
LayerRecipe parse_pooling(LayerOptions& options) {
  // Keras has a default size only for max pooling.
  const Shape size = kKind == PoolingKind::kMax
                         ? parse_extents(options, "pool_size", Shape(kAxes, 2))
                         : parse_extents(options.at("pool_size"), kAxes);
  const WindowOptions sliding{size, parse_extents(options, "strides", size), Shape(kAxes, 1),
                              parse_padding(options, false)};
  require_channels_last(options);
  return [=](LayerSite& site, Inputs inputs) {
    const TensorView& input = site.only_input(inputs, kAxes + 1);
    const Window window = place_window(site, sliding, input.shape);
    return site.graph().add_node(pooling_operation({0, window, kKind}), {input.id},
                                 window_output_shape(window, kAxes, window.channels));
  };
}

template <PoolingKind kKind, std::size_t kAxes>
LayerRecipe parse_global_pooling(LayerOptions& options) {
  const bool keep_axes = options.boolean("keepdims", false);
  require_channels_last(options);
  return [=](LayerSite& site, Inputs inputs) {
    const TensorView& input = site.only_input(inputs, kAxes + 1);
    const std::size_t channels = input.shape.back();
    const std::size_t positions = element_count(input.shape) / channels;
    // One tall window: oneDNN loops over a window's rows, but unrolls its columns.
    const Window window{channels, {.input = positions, .size = positions}, {}};
    const Shape shape = keep_axes ? window_output_shape(window, kAxes, channels) : Shape{channels};
    return site.graph().add_node(pooling_operation({0, window, kKind}), {input.id}, shape);
  };
}

constexpr auto kLayerClasses = std::to_array<LayerClass>({
    {"InputLayer", "input_layer", nullptr},
    {"Dense", "dense", parse_dense},
    {"Conv1D", "conv1d", parse_convolution<1>},
    {"Conv2D", "conv2d", parse_convolution<2>},
    {"MaxPooling1D", "max_pooling1d", parse_pooling<PoolingKind::kMax, 1>},
    {"MaxPooling2D", "max_pooling2d", parse_pooling<PoolingKind::kMax, 2>},
    {"AveragePooling1D", "average_pooling1d", parse_pooling<PoolingKind::kAverage, 1>},
    {"AveragePooling2D", "average_pooling2d", parse_pooling<PoolingKind::kAverage, 2>},
    {"GlobalMaxPooling1D", "global_max_pooling1d", parse_global_pooling<PoolingKind::kMax, 1>},
    {"GlobalMaxPooling2D", "global_max_pooling2d", parse_global_pooling<PoolingKind::kMax, 2>},
    {"GlobalAveragePooling1D", "global_average_pooling1d",
     parse_global_pooling<PoolingKind::kAverage, 1>},
    {"GlobalAveragePooling2D", "global_average_pooling2d",
     parse_global_pooling<PoolingKind::kAverage, 2>},
    {"LSTM", "lstm", parse_lstm},
    {"GRU", "gru", parse_gru},
    {"Bidirectional", "bidirectional", parse_bidirectional},
    {"BatchNormalization", "batch_normalization", parse_batch_normalization},
    {"Dropout", "dropout", parse_dropout},
    {"SpatialDropout1D", "spatial_dropout1d", parse_spatial_dropout_1d},
    {"SpatialDropout2D", "spatial_dropout2d", parse_spatial_dropout_2d},
    {"Rescaling", "rescaling", parse_rescaling},
    {"Identity", "identity", parse_identity},
    {"Reshape", "reshape", parse_reshape},
    {"Flatten", "flatten", parse_flatten},
    {"Concatenate", "concatenate", parse_concatenate, true},
    {"Add", "add", parse_add, true},
    {"Subtract", "subtract", parse_subtract, true},
    {"Average", "average", parse_average, true},
    {"Activation", "activation", parse_activation_layer},
    {"ReLU", "re_lu", parse_relu_layer},
    {"LeakyReLU", "leaky_re_lu", parse_leaky_relu_layer},
    {"PReLU", "p_re_lu", parse_prelu_layer},
    {"ELU", "elu", parse_elu_layer},
    {"Softmax", "softmax", parse_softmax_layer},
});

constexpr std::array<std::string_view, 4> kOperationsLikeLayers{"Add", "Subtract", "Concatenate",
                                                                "Softmax"};

}  // namespace

const LayerClass& layer_class_of(const JsonValue& entry) {
  std::string name = keras_class_of(entry);
  // An operation, such as `x + y`, has a class of its own, often named like a layer that it isn't.
  if (const auto module = entry.find("module");
      module && module->text().find(".ops") != std::string::npos &&
      module->text().starts_with("keras") && std::ranges::count(kOperationsLikeLayers, name) == 0) {
    name = "keras.ops." + name;
  }
  std::vector<std::string> names;
  for (const LayerClass& candidate : kLayerClasses) {
    if (candidate.name == name) return candidate;
    names.emplace_back(candidate.name);
  }
  refuse_unimplemented(entry, "layer", name, names);
}

WithOtherTypes with_other_types(const LayerClass& kind) {
  const auto is_among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, kind.name) > 0;
  };
  if (is_among({"Rescaling", "Dense", "Conv1D", "Conv2D", "BatchNormalization", "LSTM", "GRU",
                "Bidirectional"})) {
    return WithOtherTypes::kConverts;
  }
  return is_among({"Identity", "Reshape", "Flatten", "Concatenate"})
             ? WithOtherTypes::kMovesThem
             : WithOtherTypes::kComputesInThem;
}

const LayerClass& input_layer_class() {
  return kLayerClasses.front();
}

}  // namespace stoker::trainer
