#include "trainer/ops/convolution.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/text.hpp"
#include "trainer/ops/gradient_rules.hpp"
#include "trainer/ops/map.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {
namespace {

using ConvolutionPass = Convolution::Pass;

Window window_of(std::span<const WindowAxis> axes) {
  require(!axes.empty() && axes.size() <= 3, "a window has one to three axes");
  for (const WindowAxis& axis : axes) {
    const std::size_t padded = axis.pad_before + axis.input + axis.pad_after();
    require((padded - axis.reach()) / axis.stride + 1 == axis.output, "a window's numbers agree");
  }
  Window window;
  std::ranges::copy_backward(axes, std::end(window.axes));
  return window;
}

Shape shape_along(std::span<const WindowAxis> axes, std::size_t WindowAxis::* extent,
                  std::uint64_t samples, std::uint64_t channels) {
  Shape shape{samples};
  for (const WindowAxis& axis : axes) shape.push_back(axis.*extent);
  shape.push_back(channels);
  return shape;
}

// The libraries count within a sample in 32 bits.
void require_modest_sample(const Graph& graph, const Convolution& convolution) {
  constexpr std::uint64_t kMostInASample = (std::uint64_t{1} << 31) - 1;
  std::uint64_t values = std::max(convolution.channels, convolution.filters);
  for (const WindowAxis& axis : convolution.window.axes) {
    values = saturating_product(values, axis.pad_before + axis.input + axis.pad_after());
  }
  if (values <= kMostInASample) return;
  ops::refuse(graph, fmt::format("spans more than {} values of a sample, with its padding. Shrink "
                                 "its window, or its input.",
                                 format_count(kMostInASample)));
}

Tensor add_pass(Convolution convolution, ConvolutionPass pass, std::vector<Tensor> inputs,
                const Shape& shape) {
  Graph& graph = *inputs.front().graph;
  require_modest_sample(graph, convolution);
  const Element element = graph.scope().products;
  convolution.pass = pass;
  convolution.has_bias = inputs.size() > 2;
  inputs[0] = ops::cast(inputs[0], element);
  inputs[1] = ops::cast(inputs[1], element);
  return graph.add(convolution, inputs, element, shape);
}

}  // namespace

namespace ops {

Tensor convolve(Tensor x, Tensor kernel, std::span<const WindowAxis> axes,
                std::optional<Tensor> bias, bool rectify) {
  const std::uint64_t samples = x.shape().front();
  const std::uint64_t channels = x.shape().back();
  const std::uint64_t filters = kernel.shape().back();
  const Convolution convolution{samples,
                                window_of(axes),
                                channels,
                                filters,
                                channels / kernel.shape().at(axes.size()),
                                ConvolutionPass::kForward,
                                false,
                                rectify};
  require(x.shape() == shape_along(axes, &WindowAxis::input, samples, channels) &&
              convolution.groups > 0 && filters % convolution.groups == 0 &&
              kernel.size() == convolution.kernel_values(),
          "a convolution's operands fit it");
  std::vector inputs{x, kernel};
  if (bias) inputs.push_back(as_float32(reshape(*bias, {filters})));
  return add_pass(convolution, ConvolutionPass::kForward, inputs,
                  shape_along(axes, &WindowAxis::output, samples, filters));
}

Tensor convolve_transposed(Tensor x, Tensor kernel, std::span<const WindowAxis> axes) {
  const std::uint64_t samples = x.shape().front();
  const Convolution convolution{samples, window_of(axes), kernel.shape().at(axes.size()),
                                kernel.shape().back()};
  require(x.shape() == shape_along(axes, &WindowAxis::output, samples, convolution.filters) &&
              kernel.size() == convolution.kernel_values(),
          "a transposed convolution's operands fit it");
  return add_pass(convolution, ConvolutionPass::kToInput, {x, kernel},
                  shape_along(axes, &WindowAxis::input, samples, convolution.channels));
}

Tensor pool(Tensor x, PoolingKind kind, std::span<const WindowAxis> axes) {
  if (is_integer(x.element())) x = as_float32(x);
  require(std::ranges::all_of(axes, [](const WindowAxis& axis) { return axis.dilation == 1; }),
          "a pooling has no dilation");
  const Pooling pooling{x.shape().front(), window_of(axes), x.shape().back(), kind};
  require(x.shape() == shape_along(axes, &WindowAxis::input, pooling.samples, pooling.channels),
          "a pooling's input fits it");
  const Tensor y =
      x.graph->add(pooling, {x}, x.element(),
                   shape_along(axes, &WindowAxis::output, pooling.samples, pooling.channels));
  x.graph->add(Part{}, {y}, Element::kInt32, {kind == PoolingKind::kMax ? y.size() : 1});
  return y;
}

}  // namespace ops

Pulls pull_back(const Convolution& convolution, const Pull& pull) {
  const Tensor y = pull.output;
  const Tensor x = y.input(0);
  const Tensor kernel = y.input(1);
  const Tensor g = ops::cast(
      convolution.rectify ? ops::apply(Function::kGate, {pull.gradient, y}) : pull.gradient,
      y.element());
  Convolution plain = convolution;
  plain.rectify = false;
  Pulls pulls(3);
  if (convolution.has_bias) pulls[2] = ops::sum_to(g, {convolution.filters});
  const bool is_transposed = convolution.pass == ConvolutionPass::kToInput;
  pulls[1] = add_pass(plain, ConvolutionPass::kToKernel,
                      is_transposed ? std::vector{g, x} : std::vector{x, g}, kernel.shape());
  pulls[0] = add_pass(plain, is_transposed ? ConvolutionPass::kForward : ConvolutionPass::kToInput,
                      {g, kernel}, x.shape());
  return pulls;
}

Pulls pull_back(const Pooling& pooling, const Pull& pull) {
  const Tensor y = pull.output;
  Pooling back = pooling;
  back.is_gradient = true;
  return {y.graph->add(back, {ops::cast(pull.gradient, y.element()), {y.graph, y.id + 1}},
                       y.element(), y.input(0).shape())};
}

}  // namespace stoker::trainer
