// Operations that move values and change none. They keep integers as they are.
#pragma once

#include <span>

#include "trainer/graph/graph.hpp"

namespace stoker::trainer {

using Axes = std::vector<std::size_t>;

namespace ops {

// As NumPy broadcasts.
Shape common_shape(const Graph& graph, const Shape& first, const Shape& second);

Tensor reshape(Tensor x, const Shape& shape);
Tensor expand_dims(Tensor x, std::size_t axis);
Tensor squeeze(Tensor x, const Axes& axes);
Tensor broadcast(Tensor x, const Shape& shape);
Tensor permute(Tensor x, const Axes& order);
Tensor swap_axes(Tensor x, std::size_t first, std::size_t second);

Tensor slice(Tensor x, const Box& box, const Shape& shape);
Tensor slice(Tensor x, std::size_t axis, std::int64_t start, std::uint64_t count,
             std::int64_t step = 1);
Tensor flip(Tensor x, std::size_t axis);
// Each value so many times in a row.
Tensor repeat(Tensor x, std::size_t axis, std::uint64_t times);

struct Piece {
  Tensor tensor;
  Box box;
};

// Zeros, but for the pieces, of which no two meet.
Tensor assemble(const Shape& shape, std::span<const Piece> pieces);
Tensor concatenate(std::span<const Tensor> parts, std::size_t axis);
Tensor stack(std::span<const Tensor> parts, std::size_t axis);
// With zeros. Each shape has a count for each axis.
Tensor pad(Tensor x, const Shape& before, const Shape& after);

}  // namespace ops
}  // namespace stoker::trainer
