#include "trainer/ops/normalize.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "trainer/ops/gradient_rules.hpp"
#include "trainer/ops/ranks.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {
namespace {

enum NormalizeInput : std::uint8_t { kValue, kRaw, kScale, kOffset, kCentred, kInverse, kGain };

// As a tensor of the moments' shape, if it is the same all along their axes.
std::optional<Tensor> like_moments(const Term& term, Tensor moments) {
  if (!term.tensor) return ops::fill(*moments.graph, moments.shape(), term.number);
  if (ops::common_shape(*moments.graph, term.tensor->shape(), moments.shape()) != moments.shape()) {
    return std::nullopt;
  }
  return ops::broadcast(*term.tensor, moments.shape());
}

}  // namespace

ops::Normalized ops::normalize(Tensor x, const Axes& axes, double epsilon, const Term& scale,
                               const Term& offset) {
  if (is_integer(x.element())) x = as_float32(x);
  // About a point near the mean, no digits cancel.
  Tensor centre = x;
  for (const std::size_t axis : axes) centre = slice(centre, axis, 0, 1);
  const Tensor distance = as_float32(x) - centre;
  const Tensor first = sum(distance, axes);
  const Tensor second = sum(distance * distance, axes);
  const Tensor shift = first / count_of(x, axes);
  Tensor mean = as_float32(centre) + shift;
  Tensor variance = relu(second / count_of(x, axes) - shift * shift);
  if (spans_ranks(x, axes)) {
    const Tensor own_mean = std::exchange(mean, mean_over_ranks(mean));
    variance = mean_over_ranks(variance + square(own_mean - mean));
  }
  const Tensor inverse = 1 / sqrt(variance + epsilon);

  const auto own_scale = like_moments(scale, mean);
  const auto own_offset = like_moments(offset, mean);
  const bool is_inside = own_scale && own_offset;
  const Tensor scales = is_inside ? *own_scale : *like_moments(1, mean);
  const Tensor offsets = is_inside ? *own_offset : *like_moments(0, mean);
  const Tensor gain = inverse * scales;
  const Tensor centred = x - mean;
  const Tensor value =
      constant_of(offsets) == 0.0F ? centred * gain : multiply_add(centred, gain, offsets);
  const Tensor output =
      x.graph->add(Normalization{axes}, {value, x, scales, offsets, centred, inverse, gain},
                   value.element(), x.shape());
  return {is_inside ? output : multiply_add(output, scale, offset), stop_gradient(mean),
          stop_gradient(variance)};
}

Pulls pull_back(const Normalization& normalize, const Pull& pull) {
  using namespace ops;
  const Tensor y = pull.output;
  const Tensor g = pull.gradient;
  const Tensor centred = y.input(kCentred);
  const Tensor to_offset = sum(g, normalize.axes);
  const Tensor to_scale = sum(g * centred, normalize.axes) * y.input(kInverse);
  Tensor all_to_offset = to_offset;
  Tensor all_to_scale = to_scale;
  double own_part = 1;
  if (spans_ranks(y, normalize.axes)) {
    const Tensor both = sum_over_ranks(concatenate(std::array{to_offset, to_scale}, 0));
    all_to_offset = slice(both, 0, 0, 1);
    all_to_scale = slice(both, 0, 1, 1);
    own_part = y.graph->share().weight();
  }
  const Tensor share = y.input(kGain) * (-own_part / count_of(y, normalize.axes));
  const Tensor slope = share * all_to_scale * y.input(kInverse);
  const Tensor level = share * all_to_offset;
  return {std::nullopt, multiply_add(g, y.input(kGain), multiply_add(centred, slope, level)),
          to_scale, to_offset};
}

}  // namespace stoker::trainer
