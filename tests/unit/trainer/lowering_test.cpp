// Graphs give the reference's results through lower(), plan_memory() and a back end.
#include <omp.h>

#include <array>

#include "common/text.hpp"
#include "tests/unit/trainer/backend_fixture.hpp"
#include "tests/unit/trainer/reference/random_graph.hpp"
#include "trainer/cpu/cpu_backend.hpp"
#include "trainer/ops/convolution.hpp"
#include "trainer/ops/map.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {
namespace {

// Around a vector's lanes, a tile, the size up to which kernels are shared, and the least that is
// split among threads, along each of which axes it may be.
std::vector<Shape> large_shapes() {
  return {{31, 33}, {511},     {3, 513},  {9, 256},     {5, 257},   {4096},        {17, 241},
          {20'003}, {6001, 3}, {3, 6001}, {2, 301, 33}, {130, 150}, {37, 9, 8, 7}, {2, 3, 5, 700}};
}

Slot slot_of(Tensor leaf) {
  return leaf.node().as<Leaf>()->slot;
}

TEST_P(Conformance, RunsSmallRandomGraphs) {
  for (std::size_t seed = 0; seed < cases(400); ++seed) {
    Computation computation(seed);
    Shape shape(1 + computation.below(4));
    for (std::uint64_t& extent : shape) extent = 1 + computation.below(6);
    add_random_graph(computation, shape, 5 + seed % 50);
    ASSERT_EQ(computation.difference_on(*backend_, kExactly), "") << "with the seed " << seed;
  }
}

TEST_P(Conformance, RunsLargeRandomGraphs) {
  const std::vector<Shape> shapes = large_shapes();
  for (std::size_t seed = 0; seed < cases(4 * shapes.size()); ++seed) {
    Computation computation(seed);
    add_random_graph(computation, shapes[seed * 5 % shapes.size()], 16);
    ASSERT_EQ(computation.difference_on(*backend_, kExactly), "") << "with the seed " << seed;
  }
}

void add_every_reduction(Computation& computation, Tensor x) {
  for (std::size_t chosen = 1; chosen < 1U << x.rank(); ++chosen) {
    Axes axes = ops::all_axes(x);
    std::erase_if(axes, [&](std::size_t axis) { return (chosen >> axis & 1) == 0; });
    computation.output(ops::sum(x * x, axes));
    computation.output(ops::max(x - 2000, axes));
  }
}

TEST_P(Conformance, ReducesAlongEveryChoiceOfAxes) {
  for (const Shape& shape : large_shapes()) {
    if (shape.size() > 3 && !backend_->computes_on_host()) continue;
    SCOPED_TRACE(format_shape(shape));
    Computation computation;
    add_every_reduction(computation,
                        computation.input(shape, computation.multiples(element_count(shape), 25)));
    expect_as_reference(computation, kExactly);
  }
}

TEST_P(Conformance, SplitsWorkThatOverflowsAKernel) {
  for (const Shape& shape : {Shape{3, 5}, {4100}}) {
    Computation computation;
    const auto leaf = [&](Element element) {
      return computation.input(shape, computation.multiples(element_count(shape), 1), element);
    };
    const Tensor shared = leaf(Element::kFloat32);
    Tensor chain = shared;
    for (int i = 0; i < 120; ++i) chain = ops::abs(i - chain);
    Tensor terms = shared;
    for (int i = 0; i < 60; ++i) terms = terms + leaf(Element::kBfloat16) * shared;
    for (int i = 0; i < 40; ++i) computation.output(ops::cast(shared + i, Element::kBfloat16));
    for (int i = 0; i < 30; ++i) computation.output(ops::total(shared + i));
    computation.output(chain);
    computation.output(terms);
    expect_as_reference(computation, kExactly);
  }
}

TEST_P(Conformance, StoresAsIfAllAtOnce) {
  for (const std::uint64_t side : {3, 100}) {
    Computation computation;
    std::array<Tensor, 9> x;
    for (Tensor& leaf : x) {
      leaf = computation.input({side, side}, computation.multiples(side * side, 9));
    }
    const std::array<Tensor, 9> values{x[1],
                                       x[0],
                                       x[3] + x[2],
                                       x[2] * 2,
                                       ops::swap_axes(x[4], 0, 1) + 1,
                                       ops::flip(x[5], 1),
                                       x[6] - ops::slice(x[6], 0, 0, 1),
                                       x[7],
                                       ops::pad(ops::slice(x[8], 0, 0, 2), {1, 0}, {side - 3, 0})};
    for (std::size_t i = 0; i < x.size(); ++i) computation.graph.store(values[i], slot_of(x[i]));
    computation.output(values[2]);
    computation.output(x[3] * ops::total(values[3]));
    expect_as_reference(computation, kExactly);
  }
}

// A step's outputs follow its checks in one array, at any float.
TEST_P(Conformance, AlignsWhatALibraryReadsAndWrites) {
  const std::array<WindowAxis, 1> window{{{8, 4, 2, 2}}};
  Computation computation;
  const Tensor x = computation.input({2, 8, 3}, computation.multiples(48, 9), Element::kFloat32, 1);
  const Tensor doubled = x * 2;
  computation.output(doubled, 3);
  computation.output(ops::pool(x, PoolingKind::kMax, window), 1);
  computation.output(ops::pool(doubled, PoolingKind::kMax, window));
  expect_as_reference(computation, kExactly);
}

TEST(CpuKernels, GiveTheSameBitsOnAnyNumberOfThreads) {
  const int threads = omp_get_max_threads();
  const auto backend = open_cpu_backend();
  for (const Shape& shape : {Shape{70'001}, {6001, 7}, {7, 6001}, {3, 301, 33}}) {
    Computation computation;
    const Tensor x = ops::tanh(computation.random_input(shape));
    computation.output(ops::exp(x));
    add_every_reduction(computation, x);
    omp_set_num_threads(1);
    const std::vector<Doubles> alone = computation.run_on(*backend);
    omp_set_num_threads(2);
    EXPECT_TRUE(computation.run_on(*backend) == alone) << format_shape(shape);
  }
  omp_set_num_threads(threads);
}

}  // namespace
}  // namespace stoker::trainer
