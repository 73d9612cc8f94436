#include "trainer/ops/convolution.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "common/text.hpp"
#include "trainer/keras/layer_classes.hpp"
#include "trainer/keras/layers/kernel_and_bias.hpp"
#include "trainer/keras/layers/windows.hpp"

namespace stoker::trainer {
namespace {

Shape kernel_shape(Shape window, std::uint64_t inputs, std::uint64_t outputs) {
  window.insert(window.end(), {inputs, outputs});
  return window;
}

// What all kinds of convolution share. `stem` names the options of the last kernel.
struct ConvolutionLayer {
  ConvolutionLayer(LayerOptions& options, std::size_t axes, const std::string& stem,
                   bool allow_causal = false)
      : sliding{parse_extents(options.at("kernel_size"), axes),
                parse_extents(options, "strides", Shape(axes, 1)),
                parse_extents(options, "dilation_rate", Shape(axes, 1)),
                parse_padding(options, allow_causal)},
        format(options),
        weights(options, stem) {}

  void require_strides_or_dilation(LayerOptions& options) const {
    if (element_count(sliding.strides) > 1 && element_count(sliding.dilation) > 1) {
      options.at("strides").refuse(R"(1 where "dilation_rate" is not, as Keras demands)");
    }
  }

  Tensor input(const LayerCall& call) const {
    return format.to_channels_last(call.input(sliding.size.size() + 1));
  }

  // Keras files it as (window, channels, multiplier). Each channel is a group.
  Tensor depthwise_kernel(const LayerCall& call, Tensor x, std::uint64_t multiplier,
                          const WeightOptions& how) const {
    const std::uint64_t channels = x.shape().back();
    const Tensor kernel =
        call.weight("vars/0", kernel_shape(sliding.size, channels, multiplier), how);
    return ops::reshape(kernel, kernel_shape(sliding.size, 1, channels * multiplier));
  }

  // The last convolution, with the bias and the activation.
  Tensor finish(const LayerCall& call, Tensor x, Tensor kernel, const WindowOptions& window,
                const std::string& bias_path) const {
    std::optional<Tensor> bias;
    if (weights.has_bias) bias = call.weight(bias_path, {kernel.shape().back()}, weights.bias);
    // A library's ReLU turns NaN into 0. Where the kernel learns, its gradient shows the overflow.
    const bool rectify = weights.activation.is_relu() && call.is_training && call.trainable;
    const Tensor sums = format.from_channels_last(
        ops::convolve(x, kernel, place_window(call, window, x), bias, rectify));
    return rectify ? sums : weights.activation(sums);
  }

  WindowOptions sliding;
  DataFormat format;
  KernelAndBias weights;
};

std::uint64_t parse_count(LayerOptions& options, std::string_view key) {
  const auto given = options.find(key);
  return given ? given->whole_number(1, kMostUnits) : 1;
}

template <std::size_t kAxes>
LayerRecipe parse_convolution(LayerOptions& options) {
  const std::uint64_t filters = options.at("filters").whole_number(1, kMostUnits);
  const std::uint64_t groups = parse_count(options, "groups");
  if (filters % groups != 0) options.at("groups").refuse(R"(a divisor of "filters")");
  const ConvolutionLayer layer(options, kAxes, "kernel", kAxes == 1);
  layer.require_strides_or_dilation(options);
  return [=](const LayerCall& call) {
    const Tensor x = layer.input(call);
    const std::uint64_t channels = x.shape().back();
    if (channels % groups != 0) {
      call.refuse(fmt::format(R"(cannot divide {} into {} groups. Change "groups".)",
                              counted(channels, "channel"), groups));
    }
    const Shape shape = kernel_shape(layer.sliding.size, channels / groups, filters);
    const Tensor kernel = call.weight("vars/0", shape, layer.weights.kernel);
    return layer.finish(call, x, kernel, layer.sliding, "vars/1");
  };
}

template <std::size_t kAxes>
LayerRecipe parse_depthwise(LayerOptions& options) {
  const std::uint64_t multiplier = parse_count(options, "depth_multiplier");
  const ConvolutionLayer layer(options, kAxes, "depthwise");
  return [=](const LayerCall& call) {
    const Tensor x = layer.input(call);
    const Tensor kernel = layer.depthwise_kernel(call, x, multiplier, layer.weights.kernel);
    return layer.finish(call, x, kernel, layer.sliding, "vars/1");
  };
}

template <std::size_t kAxes>
LayerRecipe parse_separable(LayerOptions& options) {
  const std::uint64_t filters = options.at("filters").whole_number(1, kMostUnits);
  const std::uint64_t multiplier = parse_count(options, "depth_multiplier");
  const WeightOptions depthwise = options.weight("depthwise", glorot_uniform());
  const ConvolutionLayer layer(options, kAxes, "pointwise");
  return [=](const LayerCall& call) {
    const Tensor x = layer.input(call);
    const Tensor first = layer.depthwise_kernel(call, x, multiplier, depthwise);
    const Tensor between = ops::convolve(x, first, place_window(call, layer.sliding, x));
    const Shape ones(kAxes, 1);
    const Tensor second = call.weight("vars/1", kernel_shape(ones, between.shape().back(), filters),
                                      layer.weights.kernel);
    return layer.finish(call, between, second, {ones, ones, ones, Padding::kValid}, "vars/2");
  };
}

template <std::size_t kAxes>
LayerRecipe parse_transposed(LayerOptions& options) {
  const std::uint64_t filters = options.at("filters").whole_number(1, kMostUnits);
  const ConvolutionLayer layer(options, kAxes, "kernel");
  layer.require_strides_or_dilation(options);
  std::optional<Shape> output_padding;
  if (const auto given = options.find("output_padding")) {
    output_padding = parse_extents(*given, kAxes, 0);
    if (!std::ranges::equal(*output_padding, layer.sliding.strides, std::less())) {
      given->refuse(R"(less than "strides")");
    }
  }
  return [=](const LayerCall& call) {
    const Tensor x = layer.input(call);
    const Shape shape = kernel_shape(layer.sliding.size, filters, x.shape().back());
    Tensor sums =
        ops::convolve_transposed(x, call.weight("vars/0", shape, layer.weights.kernel),
                                 place_transposed_window(layer.sliding, output_padding, x));
    if (layer.weights.has_bias) sums = sums + call.weight("vars/1", {filters}, layer.weights.bias);
    return layer.weights.activation(layer.format.from_channels_last(sums));
  };
}

}  // namespace

LayerFamily convolution_layers() {
  static constexpr auto kClasses = std::to_array<LayerClass>({
      {"Conv1D", "conv1d", parse_convolution<1>, kConvertsIntegers},
      {"Conv2D", "conv2d", parse_convolution<2>, kConvertsIntegers},
      {"Conv3D", "conv3d", parse_convolution<3>, kConvertsIntegers},
      {"Conv1DTranspose", "conv1d_transpose", parse_transposed<1>, kConvertsIntegers},
      {"Conv2DTranspose", "conv2d_transpose", parse_transposed<2>, kConvertsIntegers},
      {"Conv3DTranspose", "conv3d_transpose", parse_transposed<3>, kConvertsIntegers},
      {"DepthwiseConv1D", "depthwise_conv1d", parse_depthwise<1>, kConvertsIntegers},
      {"DepthwiseConv2D", "depthwise_conv2d", parse_depthwise<2>, kConvertsIntegers},
      {"SeparableConv1D", "separable_conv1d", parse_separable<1>, kConvertsIntegers},
      {"SeparableConv2D", "separable_conv2d", parse_separable<2>, kConvertsIntegers},
  });
  return kClasses;
}

}  // namespace stoker::trainer
