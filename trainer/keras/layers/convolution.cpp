#include "trainer/ops/convolution.hpp"
#include <array>
#include "trainer/keras/layer_classes.hpp"
#include "trainer/keras/layers/kernel_and_bias.hpp"
#include "trainer/keras/layers/windows.hpp"

namespace stoker::trainer {
namespace {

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
  return [=](const LayerCall& call) {
    const Tensor x = call.input(kAxes + 1);
    Shape kernel_shape = sliding.size;
    kernel_shape.insert(kernel_shape.end(), {x.shape().back(), filters});
    const auto window = place_window(call, sliding, x);
    const Tensor kernel = call.weight("vars/0", kernel_shape, weights.kernel);
    const auto bias = weights.has_bias
                          ? std::optional(call.weight("vars/1", {filters}, weights.bias))
                          : std::nullopt;
    const bool rectify = weights.activation.is_relu();
    const Tensor sums = ops::convolve(x, kernel, window, bias, rectify);
    return rectify ? sums : weights.activation(sums);
  };
}

}  // namespace

LayerFamily convolution_layers() {
  static constexpr auto kClasses = std::to_array<LayerClass>({
      {"Conv1D", "conv1d", parse_convolution<1>, kConvertsIntegers},
      {"Conv2D", "conv2d", parse_convolution<2>, kConvertsIntegers},
  });
  return kClasses;
}

}  // namespace stoker::trainer
