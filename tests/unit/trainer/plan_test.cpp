// What a plan promises of its steps and its memory.
#include <gmock/gmock.h>

#include <algorithm>
#include <array>

#include "tests/unit/trainer/reference/random_graph.hpp"
#include "trainer/graph/lowering.hpp"
#include "trainer/graph/memory_plan.hpp"
#include "trainer/ops/convolution.hpp"
#include "trainer/ops/gradients.hpp"
#include "trainer/ops/matmul.hpp"
#include "trainer/ops/normalize.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {
namespace {

class Planning : public testing::Test {
 protected:
  Tensor leaf(const Shape& shape) { return graph_.leaf({arrays_++}, Element::kFloat32, shape); }
  void keep(Tensor tensor) { graph_.store(tensor, {arrays_++}); }
  void keep_gradients(Tensor loss, const std::vector<Tensor>& leaves) {
    for (const Tensor& gradient : ops::gradients(loss, leaves)) keep(gradient);
  }

  std::size_t arena_bytes() const {
    Plan plan = lower(graph_);
    return plan_memory(plan);
  }

  // The places that each kernel visits.
  std::vector<std::size_t> kernel_sizes() const {
    std::vector<std::size_t> sizes;
    for (const Step& step : lower(graph_).steps) {
      if (const auto* kernel = std::get_if<MapKernel>(&step.work)) {
        sizes.push_back(element_count(Shape(kernel->extents.begin(), kernel->extents.end())));
      }
    }
    return sizes;
  }

  Graph graph_;
  std::size_t arrays_ = 0;
};

TEST_F(Planning, NormalizesAndRectifiesAConvolutionInTwoPassesEachWay) {
  const std::array<WindowAxis, 2> axes{{{16, 16, 3, 1, 1, 1}, {16, 16, 3, 1, 1, 1}}};
  const std::vector weights{leaf({3, 3, 8, 8}), leaf({8}), leaf({8}), leaf({2048, 1})};
  const Tensor sums = ops::convolve(leaf({4, 16, 16, 8}), weights[0], axes);
  const Tensor y = ops::relu(ops::normalize(sums, {0, 1, 2}, 1e-3, weights[1], weights[2]).output);
  keep_gradients(ops::total(ops::matmul(ops::reshape(y, {4, 2048}), weights[3])), weights);
  const std::vector<std::size_t> sizes = kernel_sizes();
  EXPECT_LE(std::ranges::count(sizes, y.size()), 4);
  EXPECT_LE(sizes.size(), 10);
}

TEST_F(Planning, SpendsNoStepOnAViewOrOnWhatIsNotStored) {
  const Tensor x = leaf({8, 16, 64});
  ops::exp(ops::matmul(x, leaf({64, 64})));
  keep(ops::tanh(ops::flip(ops::swap_axes(ops::reshape(x, {128, 64}), 0, 1), 1) + leaf({128})));
  EXPECT_EQ(lower(graph_).steps.size(), 1);
  EXPECT_EQ(arena_bytes(), 0);
}

TEST_F(Planning, UpdatesALeafWhereItLies) {
  const Tensor x = leaf({10'000});
  graph_.store(x - leaf({10'000}) * 0.5, {0});
  EXPECT_EQ(lower(graph_).steps.size(), 1);
  EXPECT_EQ(arena_bytes(), 0);
}

TEST_F(Planning, ReusesMemoryAlongAChain) {
  Tensor x = leaf({128, 64});
  for (int i = 0; i < 20; ++i) x = ops::tanh(ops::matmul(x, leaf({64, 64})) + leaf({64}));
  keep(x);
  EXPECT_EQ(arena_bytes(), 2 * x.size() * sizeof(float));
}

TEST_F(Planning, KeepsOneArrayForEachLayerOfAChainThatLearns) {
  constexpr std::size_t kLayers = 20;
  Tensor x = leaf({128, 64});
  std::vector<Tensor> weights;
  while (weights.size() < kLayers)
    x = ops::tanh(ops::matmul(x, weights.emplace_back(leaf({64, 64}))));
  keep_gradients(ops::total(x), weights);
  EXPECT_LE(arena_bytes(), (kLayers + 2) * x.size() * sizeof(float));
}

TEST_F(Planning, RefusesAKernelOfTooManyAxes) {
  keep(ops::permute(leaf(Shape(9, 2)), {8, 7, 6, 5, 4, 3, 2, 1, 0}));
  EXPECT_THAT([&] { lower(graph_); },
              testing::ThrowsMessage<SpecError>(testing::HasSubstr("more than 8 axes")));
}

// Nodes, steps, the values that those touch, and the arena's bytes.
std::array<std::size_t, 4> costs_of_unrolling(std::int64_t steps) {
  Graph graph;
  const std::vector leaves{graph.leaf({0}, Element::kFloat32, {4, std::uint64_t(steps), 16}),
                           graph.leaf({1}, Element::kFloat32, {16, 16})};
  std::vector<Tensor> states;
  for (const bool is_backward : {false, true}) {
    Tensor state = ops::fill(graph, {4, 16}, 0);
    for (std::int64_t i = 0; i < steps; ++i) {
      const Tensor input = ops::slice(leaves[0], 1, is_backward ? steps - 1 - i : i, 1);
      state =
          states.emplace_back(ops::tanh(ops::squeeze(input, {1}) + ops::matmul(state, leaves[1])));
    }
  }
  const std::vector gradients =
      ops::gradients(ops::total(ops::square(ops::stack(states, 1))), leaves);
  graph.store(gradients[0], {2});
  graph.store(gradients[1], {3});
  Plan plan = lower(graph);
  std::size_t touched = 0;
  for (const Step& step : plan.steps) {
    if (const auto* kernel = std::get_if<MapKernel>(&step.work)) {
      touched +=
          step.arrays.size() * element_count(Shape(kernel->extents.begin(), kernel->extents.end()));
    }
  }
  return {graph.nodes().size(), plan.steps.size(), touched, plan_memory(plan)};
}

TEST_F(Planning, GrowsInProportionToAnUnrolledCellsSteps) {
  const auto few = costs_of_unrolling(100);
  const auto many = costs_of_unrolling(1000);
  for (std::size_t i = 0; i < few.size(); ++i) EXPECT_LE(many[i], 11 * few[i]) << i;
  EXPECT_LE(many[1], 2 * 1000 * 8);
}

TEST_F(Planning, AddsUpTheGradientsOfASliceThatEachStepTakes) {
  const Tensor kernel = leaf({64, 128});
  Tensor state = leaf({1, 64});
  for (int i = 0; i < 200; ++i)
    state = ops::matmul(state, ops::slice(kernel, 1, i % 2 == 0 ? 0 : 64, 64));
  keep_gradients(ops::total(state), {kernel});
  EXPECT_LE(arena_bytes(), 15 * kernel.size() * sizeof(float));
}

struct Tenancy {
  std::size_t first_step = SIZE_MAX;
  std::size_t last_step = 0;
  std::size_t start = 0;
  std::size_t end = 0;
};

std::vector<Tenancy> tenancies_of(const Plan& plan) {
  std::vector<Tenancy> all(plan.buffers.size());
  for (std::size_t step = 0; step < plan.steps.size(); ++step) {
    for (const Array& array : plan.steps[step].arrays) {
      const Buffer& buffer = plan.buffers[array.buffer];
      EXPECT_LE(array.offset + array.values * bytes_of(array.element), buffer.bytes);
      if (!buffer.is_in_arena()) continue;
      all[array.buffer] = {std::min(step, all[array.buffer].first_step), step, buffer.offset,
                           buffer.offset + buffer.bytes};
    }
  }
  std::erase_if(all, [](const Tenancy& one) { return one.end == 0; });
  return all;
}

TEST_F(Planning, NeverOverlapsBuffersThatLiveTogether) {
  std::size_t written_over = 0;
  for (std::size_t seed = 0; seed < 60; ++seed) {
    Computation computation(seed);
    add_random_graph(computation, {3 + seed % 5, 12, 5}, 100);
    Plan plan = lower(computation.graph);
    const std::size_t bytes = plan_memory(plan);
    const std::vector<Tenancy> all = tenancies_of(plan);
    for (const Tenancy& a : all) {
      ASSERT_LE(a.end, bytes);
      for (const Tenancy& b : all) {
        if (&a == &b || a.first_step > b.first_step || a.last_step < b.first_step) continue;
        if (a.end <= b.start || b.end <= a.start) continue;
        // But for a kernel's output over an input that it is the last to read.
        ASSERT_TRUE(a.first_step < b.first_step && a.last_step == b.first_step &&
                    a.start == b.start && a.end == b.end &&
                    holds_alternative<MapKernel>(plan.steps[a.last_step].work))
            << "with the seed " << seed;
        ++written_over;
      }
    }
  }
  EXPECT_GT(written_over, 0);
}

}  // namespace
}  // namespace stoker::trainer
