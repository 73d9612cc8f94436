// Matrix products, and the steps that stand for some: recurrences and gathers.
#include <array>

#include "tests/unit/trainer/backend_fixture.hpp"
#include "tests/unit/trainer/reference/plain_steps.hpp"
#include "trainer/ops/gather.hpp"
#include "trainer/ops/map.hpp"
#include "trainer/ops/matmul.hpp"
#include "trainer/ops/recurrence.hpp"
#include "trainer/ops/views.hpp"

namespace stoker::trainer {
namespace {

// Rows, depth and columns.
constexpr std::array<std::array<std::size_t, 3>, 5> kProductSizes{
    {{5, 3, 7}, {1, 70, 9}, {33, 4, 1}, {40, 1, 17}, {1, 9, 1}}};

// As it is stored, transposed, cut from a wider one, both, or flipped, which takes a copy.
constexpr std::size_t kArrangements = 5;

Tensor arranged(Computation& computation, Shape shape, std::size_t arrangement, Element element) {
  const std::size_t last = shape.size() - 1;
  const bool is_transposed = (arrangement & 1) != 0;
  if (is_transposed) std::swap(shape[last], shape[last - 1]);
  const std::uint64_t width = shape[last];
  if ((arrangement & 2) != 0) shape[last] += 3;
  Tensor x =
      computation.input(shape, computation.multiples(element_count(shape), 4, 0.25), element);
  if ((arrangement & 2) != 0) x = ops::slice(x, last, 1, width);
  if (arrangement == 4) x = ops::flip(x, last);
  return is_transposed ? ops::swap_axes(x, last, last - 1) : x;
}

TEST_P(Conformance, MultipliesMatricesInEveryArrangement) {
  for (const Element element : {Element::kFloat32, Element::kBfloat16}) {
    for (const auto& [rows, depth, columns] : kProductSizes) {
      SCOPED_TRACE(testing::Message() << depth << " deep, of " << bytes_of(element) << " bytes");
      Computation computation;
      computation.graph.enter({"a product", element});
      for (std::size_t i = 0; i < kArrangements * kArrangements; ++i) {
        const Tensor a = arranged(computation, {rows, depth}, i / kArrangements, element);
        computation.output(
            ops::matmul(a, arranged(computation, {depth, columns}, i % kArrangements, element)));
      }
      expect_as_reference(computation, kExactly);
    }
  }
}

TEST_P(Conformance, MultipliesBatchesThatBroadcast) {
  const std::vector<std::pair<Shape, Shape>> factors{
      {{3, 4, 5}, {3, 5, 2}},       {{4, 5}, {3, 5, 2}},          {{3, 4, 5}, {1, 5, 2}},
      {{2, 3, 1, 5}, {2, 3, 5, 6}}, {{2, 1, 4, 5}, {1, 3, 5, 1}}, {{2, 3, 4, 5}, {5, 2}}};
  for (const Element element : {Element::kFloat32, Element::kBfloat16}) {
    Computation computation;
    computation.graph.enter({"a product", element});
    for (const auto& [first, second] : factors) {
      for (std::size_t i = 0; i < kArrangements; ++i) {
        const Tensor a = arranged(computation, first, i, element);
        computation.output(ops::matmul(a, arranged(computation, second, 2 * i % 5, element)));
      }
    }
    // Attention's heads, which lie between the rows and the columns.
    const Tensor heads = ops::swap_axes(arranged(computation, {1, 4, 3, 5}, 0, element), 1, 2);
    computation.output(ops::matmul(heads, ops::swap_axes(heads, 2, 3)));
    expect_as_reference(computation, kExactly);
  }
}

TEST_P(Conformance, AddsAProductToAMatrix) {
  Computation dice;
  for (const auto& [rows, depth, columns] : kProductSizes) {
    const Doubles a = dice.multiples(rows * depth, 9);
    const Doubles b = dice.multiples(depth * columns, 9);
    Doubles expected = plain_product(a, b, rows, depth, columns);
    float* c = upload(Doubles(expected.size(), 0.5));
    MatrixProduct product = MatrixProduct::dense(rows, columns, depth);
    product.accumulate = true;
    backend_->multiply(product, upload(a), upload(b), c);
    for (double& value : expected) value += 0.5;
    EXPECT_EQ(download(c, expected.size()), expected);
  }
}

TEST_P(Conformance, RunsCellsForwardAndBackward) {
  using enum CellActivation;
  // Samples, steps, width and units. The last is split among threads.
  const std::vector<Recurrence> runs{{3, 4, 2, 5},
                                     {2, 3, 3, 17},
                                     {1, 5, 1, 1},
                                     {2, 1, 4, 3},
                                     {3, 3, 2, 4},
                                     {2, 3, 2, 4, {}, kRelu},
                                     {2, 3, 2, 4, {}, kLinear},
                                     {1700, 2, 1, 5}};
  for (std::size_t i = 0; i < 2 * runs.size(); ++i) {
    SCOPED_TRACE(i);
    Recurrence run = runs[i / 2];
    run.cell = i % 2 == 0 ? CellKind::kLstm : CellKind::kGru;
    Computation computation;
    std::vector leaves{computation.random_input({run.steps, run.samples, run.width}),
                       computation.random_input({run.width, run.gate_floats()}),
                       computation.random_input({run.units, run.gate_floats()}, -0.5, 0.5),
                       computation.random_input({run.bias_rows(), run.gate_floats()})};
    const Tensor states =
        ops::recur(leaves[0], {leaves[1], leaves[2], leaves[3]}, run.cell, run.activation);
    computation.output(states);
    expect_as_reference(computation, {5e-5});
    if (run.samples > 3) continue;
    if (i / 2 == 1) leaves.erase(leaves.begin());  // a first layer
    if (i / 2 == 4) leaves.resize(1);              // a frozen one
    expect_gradients(computation, states, leaves);
  }
}

TEST_P(Conformance, GathersRowsAndAddsUpTheirGradients) {
  for (const auto& [count, width] : {std::pair(7U, 1U), {50U, 19U}, {1100U, 33U}}) {
    Computation computation;
    const Tensor table = computation.random_input({9, width});
    // Some lie outside, at either end.
    const Tensor ids =
        computation.input({count}, computation.multiples(count, 11), Element::kInt64);
    const Tensor rows = ops::gather(table, ids);
    computation.output(rows);
    computation.output_gradients(rows, {&table, 1});
    expect_as_reference(computation, kExactly);
  }
}

TEST_P(Conformance, GathersByIdsThatAFloatWouldRound) {
  constexpr std::int64_t kFirst = 1 << 24;
  Computation computation;
  const Tensor table = ops::pad(computation.input({4}, {1, 2, 3, 4}), {kFirst}, {0});
  const Tensor field = computation.input(
      {6}, {kFirst + 1, kFirst + 3, kFirst + 4, 0x1p32 + kFirst, kFirst - 0x1p32, kFirst},
      Element::kInt64);
  // As a model's input of floats has them.
  EXPECT_EQ(result_of(computation, ops::gather(table, ops::as_float32(field))),
            (Doubles{2, 4, 0, 0, 0, 1}));
}

}  // namespace
}  // namespace stoker::trainer
