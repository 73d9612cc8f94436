#include "trainer/keras/layers/axes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "common/text.hpp"
#include "trainer/ops/gather.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {

KerasAxes parse_axes(const JsonValue& value) {
  KerasAxes axes;
  for (const JsonValue& item : value.is_list() ? value.items() : std::vector{value}) {
    axes.push_back(item.number());
    if (axes.back() != std::floor(axes.back())) item.refuse("a whole number");
  }
  return axes;
}

KerasAxes parse_axes(KerasOptions& options) {
  const auto given = options.find("axis");
  return given ? parse_axes(*given) : KerasAxes{options.axis()};
}

Axes axes_of(Tensor x, const KerasAxes& named) {
  const auto rank = static_cast<double>(x.rank());
  Axes axes;
  for (const double axis : named) {
    const double place = axis < 0 ? axis + rank : axis;
    if (place < 1 || place >= rank || place != std::floor(place)) {
      ops::refuse(*x.graph,
                  fmt::format(R"(cannot work along axis {} of samples of {}. Change "axis".)", axis,
                              format_shape(sample_shape(x))));
    }
    axes.push_back(static_cast<std::size_t>(place));
  }
  std::ranges::sort(axes);
  if (const auto twice = std::ranges::adjacent_find(axes); twice != axes.end()) {
    ops::refuse(*x.graph, fmt::format(R"(names axis {} twice. Change "axis".)", *twice));
  }
  return axes;
}

Axes axes_other_than(Tensor x, const Axes& axes) {
  Axes others = ops::all_axes(x);
  std::erase_if(others, [&](std::size_t axis) { return std::ranges::count(axes, axis) > 0; });
  return others;
}

Shape extents_along(Tensor x, const Axes& axes) {
  Shape extents;
  extents.reserve(axes.size());
  for (const std::size_t axis : axes) extents.push_back(x.shape()[axis]);
  return extents;
}

Shape spread_along(Tensor x, const Axes& axes) {
  Shape shape(x.rank(), 1);
  for (const std::size_t axis : axes) shape[axis] = x.shape()[axis];
  return shape;
}

Tensor take_along(Tensor x, std::size_t axis, Tensor ids) {
  Axes order = axes_other_than(x, {axis});
  order.insert(order.begin(), axis);
  const Tensor taken = ops::gather(ops::permute(x, order), ids);
  order = ops::all_axes(taken);
  const auto rest = order.begin() + static_cast<std::ptrdiff_t>(ids.rank());
  std::rotate(order.begin(), rest, rest + static_cast<std::ptrdiff_t>(axis));
  return ops::permute(taken, order);
}

Tensor one_hot_along(Tensor ids, std::size_t axis, std::uint64_t classes) {
  Shape shape(ids.rank() + 1, 1);
  shape[axis] = classes;
  return ops::equal(ops::expand_dims(ids, axis),
                    ops::count_along(ops::fill(*ids.graph, shape, 0), axis));
}

}  // namespace stoker::trainer
