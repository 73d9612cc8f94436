#include "trainer/ops/matmul.hpp"

#include <fmt/format.h>

#include "common/text.hpp"
#include "trainer/ops/gradient_rules.hpp"
#include "trainer/ops/map.hpp"
#include "trainer/ops/views.hpp"

namespace stoker::trainer {
namespace {

Tensor transposed(Tensor x) {
  return ops::swap_axes(x, x.rank() - 2, x.rank() - 1);
}

// Before any view, so that the kernel which writes the values rounds them.
Tensor as_product_takes(Tensor x) {
  const Element element = x.graph->scope().products;
  if (x.element() == element) return x;
  std::vector<const Node*> views;
  for (; x.node().as<Reshaping>() || x.node().as<Permute>() || x.node().as<Broadcast>();
       x = x.input(0)) {
    views.push_back(&x.node());
  }
  for (x = ops::cast(x, element); !views.empty(); views.pop_back()) {
    x = x.graph->add(views.back()->operation, {x}, element, views.back()->shape);
  }
  return x;
}

}  // namespace

Tensor ops::matmul(Tensor a, Tensor b) {
  Graph& graph = *a.graph;
  if (b.rank() < 2 || a.rank() < (b.rank() > 2 ? 2U : 1U) ||
      a.shape().back() != b.shape()[b.rank() - 2]) {
    refuse(graph, fmt::format("cannot multiply {} by {}. Change its inputs.",
                              format_shape(a.shape()), format_shape(b.shape())));
  }
  a = as_product_takes(a);
  b = as_product_takes(b);
  const std::uint64_t depth = a.shape().back();
  const std::uint64_t columns = b.shape().back();
  if (b.rank() == 2 && a.rank() != 2) {
    Shape shape = a.shape();
    shape.back() = columns;
    return reshape(matmul(reshape(a, {a.size() / depth, depth}), b), shape);
  }
  const Shape batch = common_shape(graph, Shape(a.shape().begin(), a.shape().end() - 2),
                                   Shape(b.shape().begin(), b.shape().end() - 2));
  const auto batch_of = [&](std::uint64_t height, std::uint64_t width) {
    Shape shape = batch;
    shape.insert(shape.end(), {height, width});
    return shape;
  };
  const std::uint64_t rows = a.shape()[a.rank() - 2];
  return graph.add(MatMul{},
                   {broadcast(a, batch_of(rows, depth)), broadcast(b, batch_of(depth, columns))},
                   a.element(), batch_of(rows, columns));
}

Pulls pull_back(const MatMul& /*product*/, const Pull& pull) {
  const Tensor g = as_product_takes(pull.gradient);
  const Tensor a = pull.output.input(0);
  const Tensor b = pull.output.input(1);
  // The second first, so that a layer's input is free before its gradient needs the room. And
  // each in the layout that its factor is stored in.
  const Tensor to_b = b.node().as<Permute>() && b.node().as<Permute>()->order.back() + 2 == b.rank()
                          ? transposed(ops::matmul(transposed(g), a))
                          : ops::matmul(transposed(a), g);
  return {ops::matmul(g, transposed(b)), to_b};
}

}  // namespace stoker::trainer
