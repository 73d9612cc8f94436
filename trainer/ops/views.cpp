#include "trainer/ops/views.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "common/text.hpp"
#include "trainer/ops/gradient_rules.hpp"
#include "trainer/ops/map.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {
namespace {

Tensor view_of(Operation operation, Tensor x, const Shape& shape) {
  if (const auto value = ops::constant_of(x)) return ops::fill(*x.graph, shape, *value);
  return x.graph->add(std::move(operation), {x}, x.element(), shape);
}

bool is_whole(const Box& box, const Shape& part, const Shape& whole) {
  return part == whole &&
         std::ranges::all_of(box, [](const Stride& axis) { return axis.start == 0; });
}

// Whatever the numbers, nothing here overflows.
bool lies_within(const Stride& stride, std::uint64_t count, std::uint64_t extent) {
  const auto start = static_cast<std::uint64_t>(stride.start);
  const auto step = static_cast<std::uint64_t>(stride.step);
  if (count == 0 || step == 0 || start >= extent) return false;
  return count - 1 <= (stride.step > 0 ? (extent - 1 - start) / step : start / -step);
}

}  // namespace

namespace ops {

Shape common_shape(const Graph& graph, const Shape& first, const Shape& second) {
  Shape shape = first.size() >= second.size() ? first : second;
  const Shape& other = first.size() >= second.size() ? second : first;
  for (std::size_t i = 1; i <= other.size(); ++i) {
    std::uint64_t& extent = shape[shape.size() - i];
    const std::uint64_t given = other[other.size() - i];
    if (extent == 1) extent = given;
    if (given != 1 && given != extent) {
      refuse(graph, fmt::format("cannot broadcast {} with {}. Change its inputs.",
                                format_shape(first), format_shape(second)));
    }
  }
  return shape;
}

Tensor reshape(Tensor x, const Shape& shape) {
  if (element_count(shape) != x.size()) {
    refuse(*x.graph, fmt::format("cannot make {} of {}. Change either.", format_shape(shape),
                                 format_shape(x.shape())));
  }
  if (x.shape() == shape) return x;
  return x.node().as<Reshaping>() ? reshape(x.input(0), shape) : view_of(Reshaping{}, x, shape);
}

Tensor expand_dims(Tensor x, std::size_t axis) {
  require(axis <= x.rank(), "a new axis lies among the others");
  Shape shape = x.shape();
  shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), 1);
  return reshape(x, shape);
}

Tensor squeeze(Tensor x, const Axes& axes) {
  Shape shape;
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) shape.push_back(x.shape()[axis]);
  }
  return reshape(x, shape);
}

Tensor broadcast(Tensor x, const Shape& shape) {
  if (common_shape(*x.graph, x.shape(), shape) != shape) {
    refuse(*x.graph, fmt::format("cannot spread {} over {}. Change either.",
                                 format_shape(x.shape()), format_shape(shape)));
  }
  Shape padded = x.shape();
  padded.insert(padded.begin(), shape.size() - x.rank(), 1);
  x = reshape(x, padded);
  return padded == shape ? x : view_of(Broadcast{}, x, shape);
}

Tensor permute(Tensor x, const Axes& order) {
  if (!std::ranges::is_permutation(order, all_axes(x))) {
    refuse(*x.graph, "must name each axis of its input once. Change its order.");
  }
  Shape shape;
  Axes moved;
  for (const std::size_t axis : order) {
    shape.push_back(x.shape()[axis]);
    if (shape.back() > 1) moved.push_back(axis);
  }
  return std::ranges::is_sorted(moved) ? reshape(x, shape) : view_of(Permute{order}, x, shape);
}

Tensor swap_axes(Tensor x, std::size_t first, std::size_t second) {
  Axes order = all_axes(x);
  std::swap(order.at(first), order.at(second));
  return permute(x, order);
}

Tensor slice(Tensor x, const Box& box, const Shape& shape) {
  require(box.size() == x.rank() && shape.size() == x.rank(), "a box has each axis");
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    if (!lies_within(box[axis], shape[axis], x.shape()[axis])) {
      refuse(*x.graph, fmt::format("takes nothing, or more than there is, of the {} along axis {}. "
                                   "Change it, or its input.",
                                   counted(x.shape()[axis], "value"), axis));
    }
  }
  return is_whole(box, shape, x.shape()) ? x : view_of(Slice{box}, x, shape);
}

Tensor slice(Tensor x, std::size_t axis, std::int64_t start, std::uint64_t count,
             std::int64_t step) {
  Box box(x.rank());
  Shape shape = x.shape();
  box.at(axis) = {start, step};
  shape[axis] = count;
  return slice(x, box, shape);
}

Tensor flip(Tensor x, std::size_t axis) {
  const std::uint64_t extent = x.shape().at(axis);
  return slice(x, axis, static_cast<std::int64_t>(extent) - 1, extent, -1);
}

Tensor repeat(Tensor x, std::size_t axis, std::uint64_t times) {
  const Tensor spaced = expand_dims(x, axis + 1);
  Shape spread = spaced.shape();
  spread[axis + 1] = times;
  Shape shape = x.shape();
  shape[axis] = saturating_product(shape[axis], times);
  return reshape(broadcast(spaced, spread), shape);
}

Tensor assemble(const Shape& shape, std::span<const Piece> pieces) {
  const Piece& first = pieces.front();
  if (is_whole(first.box, first.tensor.shape(), shape)) return first.tensor;
  const auto all_are = [&](Element element) {
    return std::ranges::all_of(pieces,
                               [&](auto& piece) { return piece.tensor.element() == element; });
  };
  const Element element =
      all_are(first.tensor.element()) ? first.tensor.element() : Element::kFloat32;
  Assemble operation;
  std::vector<Tensor> inputs;
  for (const Piece& piece : pieces) {
    operation.boxes.push_back(piece.box);
    inputs.push_back(cast(piece.tensor, element));
  }
  return first.tensor.graph->add(std::move(operation), inputs, element, shape);
}

Tensor concatenate(std::span<const Tensor> parts, std::size_t axis) {
  Shape shape = parts.front().shape();
  std::vector<Piece> pieces;
  std::uint64_t extent = 0;
  for (const Tensor& part : parts) {
    if (part.rank() == shape.size()) shape.at(axis) = part.shape()[axis];
    if (part.shape() != shape) {
      refuse(*part.graph,
             fmt::format("cannot join {} and {}. They may differ only along axis {}.",
                         format_shape(parts.front().shape()), format_shape(part.shape()), axis));
    }
    pieces.push_back({part, Box(shape.size())});
    pieces.back().box[axis].start = static_cast<std::int64_t>(extent);
    extent += shape[axis];
  }
  shape[axis] = extent;
  return assemble(shape, pieces);
}

Tensor stack(std::span<const Tensor> parts, std::size_t axis) {
  std::vector<Tensor> spaced;
  for (const Tensor& part : parts) spaced.push_back(expand_dims(part, axis));
  return concatenate(spaced, axis);
}

Tensor pad(Tensor x, const Shape& before, const Shape& after) {
  Shape shape = x.shape();
  Piece piece{x, Box(x.rank())};
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    piece.box[axis].start = static_cast<std::int64_t>(before.at(axis));
    // More than this is refused all the same, and could wrap around.
    constexpr std::uint64_t kVast = std::uint64_t{1} << 62;
    shape[axis] += std::min(before[axis], kVast) + std::min(after.at(axis), kVast);
  }
  return assemble(shape, {&piece, 1});
}

}  // namespace ops

Pulls pull_back(const Reshaping& /*reshape*/, const Pull& pull) {
  return {ops::reshape(pull.gradient, pull.output.input(0).shape())};
}

Pulls pull_back(const Broadcast& /*broadcast*/, const Pull& pull) {
  return {ops::sum_to(pull.gradient, pull.output.input(0).shape())};
}

Pulls pull_back(const Permute& permute, const Pull& pull) {
  Axes back(permute.order.size());
  for (std::size_t axis = 0; axis < back.size(); ++axis) back[permute.order[axis]] = axis;
  return {ops::permute(pull.gradient, back)};
}

Pulls pull_back(const Slice& slice, const Pull& pull) {
  const ops::Piece piece{pull.gradient, slice.box};
  return {ops::assemble(pull.output.input(0).shape(), {&piece, 1})};
}

Pulls pull_back(const Assemble& assemble, const Pull& pull) {
  Pulls pulls;
  for (const Box& box : assemble.boxes) {
    pulls.emplace_back(ops::slice(pull.gradient, box, pull.output.input(pulls.size()).shape()));
  }
  return pulls;
}

}  // namespace stoker::trainer
