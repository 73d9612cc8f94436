#include "trainer/ops/reduce.hpp"

#include <numeric>

#include "trainer/ops/gradient_rules.hpp"
#include "trainer/ops/map.hpp"

namespace stoker::trainer {
namespace {

Shape without(Shape shape, const Axes& axes) {
  for (const std::size_t axis : axes) shape.at(axis) = 1;
  return shape;
}

Tensor fold_to(Fold fold, Tensor x, const Shape& shape) {
  if (shape == x.shape()) return ops::as_float32(x);
  if (const auto value = ops::constant_of(x)) {
    const std::uint64_t terms = fold == Fold::kSum ? x.size() / element_count(shape) : 1;
    return ops::fill(*x.graph, shape, *value * static_cast<double>(terms));
  }
  return x.graph->add(Reduce{fold}, {is_integer(x.element()) ? ops::as_float32(x) : x},
                      Element::kFloat32, shape);
}

}  // namespace

namespace ops {

Axes all_axes(Tensor x) {
  Axes axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

double count_of(Tensor x, const Axes& axes) {
  return static_cast<double>(x.size()) /
         static_cast<double>(element_count(without(x.shape(), axes)));
}

Tensor sum(Tensor x, const Axes& axes) {
  return fold_to(Fold::kSum, x, without(x.shape(), axes));
}

Tensor mean(Tensor x, const Axes& axes) {
  return sum(x, axes) / count_of(x, axes);
}

Tensor max(Tensor x, const Axes& axes) {
  return fold_to(Fold::kMaximum, x, without(x.shape(), axes));
}

Tensor min(Tensor x, const Axes& axes) {
  return -max(-x, axes);
}

Tensor argmax(Tensor x, std::size_t axis) {
  x = as_float32(stop_gradient(x));
  return min(where(equal(x, max(x, {axis})), count_along(x, axis), INFINITY), {axis});
}

Tensor sum_to(Tensor x, const Shape& shape) {
  Shape padded = shape;
  padded.insert(padded.begin(), x.rank() - shape.size(), 1);
  return reshape(fold_to(Fold::kSum, x, padded), shape);
}

Tensor total(Tensor x) {
  return sum_to(x, {});
}

}  // namespace ops

Pulls pull_back(const Reduce& reduce, const Pull& pull) {
  const Tensor x = pull.output.input(0);
  if (reduce.fold == Fold::kSum) return {ops::broadcast(pull.gradient, x.shape())};
  const Tensor wins = ops::equal(x, pull.output);
  return {wins * (pull.gradient / ops::sum_to(wins, pull.output.shape()))};
}

}  // namespace stoker::trainer
