#include "tests/unit/trainer/reference/random_window.hpp"

#include <fmt/format.h>

#include <array>

#include "trainer/ops/convolution.hpp"
#include "trainer/ops/map.hpp"

namespace stoker::trainer {
namespace {

WindowAxis random_axis(Computation& dice, std::size_t longest, bool is_for_pooling) {
  WindowAxis axis{.input = 1 + dice.below(longest)};
  axis.size = 1 + dice.below(dice.below(4) == 0 ? longest + 2 : 3);
  if (dice.below(2) == 0) axis.stride += dice.below(4);
  if (!is_for_pooling && dice.below(4) == 0) axis.dilation += dice.below(4);
  if (axis.reach() <= axis.input && dice.below(2) == 0) {
    axis.output = (axis.input - axis.reach()) / axis.stride + 1;
    return axis;
  }
  axis.output = (axis.input - 1) / axis.stride + 1;
  const bool is_causal = !is_for_pooling && dice.below(4) == 0;
  axis.pad_before = is_causal ? axis.reach() - 1 : axis.pad_after() / 2;
  return axis;
}

Shape extents_of(const WindowCase& shape, Shape first, std::size_t WindowAxis::* extent,
                 const Shape& last) {
  for (const WindowAxis& axis : shape.axes) first.push_back(axis.*extent);
  first.insert(first.end(), last.begin(), last.end());
  return first;
}

}  // namespace

std::string WindowCase::text() const {
  std::string listed;
  for (const WindowAxis& axis : axes) {
    listed += fmt::format("{}{{{}, {}, {}, {}, {}, {}}}", listed.empty() ? "" : ", ", axis.input,
                          axis.output, axis.size, axis.stride, axis.dilation, axis.pad_before);
  }
  return fmt::format("{{{{{}}}, {}, {}, {}, {}}}", listed, channels, filters, groups, samples);
}

WindowCase random_window(Computation& computation, bool is_for_pooling) {
  WindowCase shape{std::vector<WindowAxis>(1 + computation.below(3))};
  const std::size_t longest = std::array{40, 12, 6}[shape.axes.size() - 1];
  for (WindowAxis& axis : shape.axes) axis = random_axis(computation, longest, is_for_pooling);
  // On either side of the widths of vectors.
  const auto width = [&](std::size_t choices) -> std::size_t {
    return std::array{1, 2, 3, 4, 8, 16, 5, 9, 17, 24, 32}[computation.below(choices)];
  };
  const std::size_t family = is_for_pooling ? 0 : computation.below(4);
  const bool is_depthwise = family == 3;
  if (family >= 2) shape.groups = is_depthwise ? width(11) : 2 + computation.below(2);
  shape.channels = shape.groups * width(is_depthwise ? 1 : (family == 2 ? 9 : 11));
  shape.filters = shape.groups * width(is_depthwise ? 1 + computation.below(2) : 9);
  shape.samples = 1 + computation.below(3);
  return shape;
}

void add_convolution(Computation& computation, const WindowCase& shape, ConvolutionKind kind,
                     Element element) {
  const auto leaf = [&](const Shape& extents, double unit) {
    return computation.input(extents, computation.multiples(element_count(extents), 4, unit));
  };
  computation.graph.enter({"a convolution", element});
  const bool is_transposed = kind == ConvolutionKind::kTransposed;
  std::vector leaves{
      leaf(is_transposed ? extents_of(shape, {shape.samples}, &WindowAxis::output, {shape.filters})
                         : extents_of(shape, {shape.samples}, &WindowAxis::input, {shape.channels}),
           0.25),
      leaf(extents_of(shape, {}, &WindowAxis::size, {shape.channels / shape.groups, shape.filters}),
           0.0625)};
  std::optional<Tensor> bias;
  if (kind == ConvolutionKind::kBiased || kind == ConvolutionKind::kRectified) {
    // No sum is then 0, where an inexact algorithm could fall on either side of the ReLU.
    bias = leaves.emplace_back(leaf({shape.filters}, 0.25)) + 0x1p-7;
  }
  const Tensor y = is_transposed ? ops::convolve_transposed(leaves[0], leaves[1], shape.axes)
                                 : ops::convolve(leaves[0], leaves[1], shape.axes, bias,
                                                 kind == ConvolutionKind::kRectified);
  computation.output(y);
  computation.output_gradients(y, leaves);
}

void add_pooling(Computation& computation, const WindowCase& shape, PoolingKind kind,
                 Element element) {
  const Shape extents = extents_of(shape, {shape.samples}, &WindowAxis::input, {shape.channels});
  const Tensor x = computation.input(extents, computation.multiples(element_count(extents), 4));
  const Tensor y = ops::pool(ops::cast(x - 5, element), kind, shape.axes);
  computation.output(y);
  computation.output_gradients(y, {&x, 1});
}

}  // namespace stoker::trainer
