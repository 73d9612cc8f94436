// Convolution and pooling with their gradients, against plain loops.
#include <algorithm>
#include <array>

#include "tests/unit/trainer/backend_fixture.hpp"
#include "tests/unit/trainer/reference/random_window.hpp"
#include "trainer/cpu/cpu_backend.hpp"
#include "trainer/ops/convolution.hpp"
#include "trainer/ops/gradients.hpp"
#include "trainer/ops/map.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {
namespace {

// An axis is {input, output, size, stride, dilation, pad_before}. Then come the channels, the
// filters, the groups and the samples.
std::vector<WindowCase> undilated_windows() {
  return {
      {{{12, 10, 3}, {12, 10, 3}}, 1, 16},
      {{{7, 5, 3}, {9, 8, 2}}, 16, 19},
      {{{8, 8, 3, 1, 1, 1}, {8, 8, 3, 1, 1, 1}}, 3, 1},   // "same"
      {{{8, 4, 3, 2, 1, 0}, {7, 7, 4, 1, 1, 1}}, 5, 16},  // with more padding at the end
      {{{9, 4, 2, 2}, {11, 3, 3, 3}}, 20, 3},             // the last rows and columns are left over
      {{{50, 11, 8, 4}}, 4, 19},
      {{{6, 3, 1, 2}, {6, 2, 1, 3}}, 2, 16},  // windows with gaps between them
      {{{300, 1, 300}, {}}, 17, 1},           // global
      {{{4, 3, 2}, {5, 3, 3, 2, 1, 1}, {4, 4, 3, 1, 1, 1}}, 3, 5},
      {{{3, 3, 7, 1, 1, 3}, {2, 1, 5, 2, 1, 1}}, 9, 8},  // larger than its input
  };
}

std::vector<WindowCase> convolution_windows() {
  std::vector<WindowCase> all{
      {{{20, 20, 3, 1, 4, 8}}, 4, 16},  // causal and dilated
      {{{9, 5, 3, 1, 2}, {9, 9, 2, 1, 3, 1}}, 3, 19},
      {{{6, 6, 3, 1, 1, 1}, {5, 3, 3, 2, 1, 1}}, 6, 4, 2},
      {{{6, 6, 3, 1, 1, 1}, {7, 7, 3, 1, 1, 1}}, 16, 16, 16},  // depthwise
      {{{9, 4, 3, 2}}, 3, 6, 3},
      {{{3, 2, 2}, {4, 2, 2, 2}, {5, 5, 2, 1, 2, 1}}, 4, 6, 2},
      // Some of oneDNN 2.6's implementations get these wrong.
      {{{12, 6, 1, 2}, {12, 12, 1}}, 4, 16},
      {{{12, 4, 1, 3}, {6, 3, 1, 2}}, 1, 19},
      {{{31, 31, 17, 1, 2, 16}}, 1, 16},
  };
  std::ranges::copy(undilated_windows(), std::back_inserter(all));
  return all;
}

Tolerance window_tolerance(Element element) {
  return element == Element::kFloat32 ? Tolerance{1e-4} : kInBfloat16;
}

void expect_convolution(Backend& backend, const WindowCase& shape, std::size_t variant,
                        Element element) {
  const auto kind = static_cast<ConvolutionKind>(variant % (shape.groups > 1 ? 3 : 4));
  Computation computation;
  add_convolution(computation, shape, kind, element);
  EXPECT_EQ(computation.difference_on(backend, window_tolerance(element)), "")
      << shape.text() << " of the kind " << static_cast<int>(kind);
}

void expect_poolings(Backend& backend, const WindowCase& shape, Element element) {
  for (const PoolingKind kind : {PoolingKind::kMax, PoolingKind::kAverage}) {
    Computation computation;
    add_pooling(computation, shape, kind, element);
    EXPECT_EQ(computation.difference_on(backend, window_tolerance(element)), "")
        << shape.text() << " of the kind " << static_cast<int>(kind);
  }
}

TEST_P(Conformance, ConvolvesForwardAndBackward) {
  for (const WindowCase& shape : convolution_windows()) {
    for (std::size_t variant = 0; variant < 4; ++variant) {
      expect_convolution(*backend_, shape, variant, Element::kFloat32);
    }
  }
}

// On the CPU these take Winograd's way: uneven tiles, each padding, and more tiles than one run
// has.
TEST(Winograd, ConvolvesWideImages) {
  constexpr double kUsualSum = 5;
  const auto cpu = open_cpu_backend();
  const auto expect = [&](const WindowCase& shape, std::size_t variant) {
    Computation computation;
    add_convolution(computation, shape, static_cast<ConvolutionKind>(variant), Element::kFloat32);
    EXPECT_EQ(computation.difference_on(*cpu, {1e-4, kUsualSum}), "") << shape.text();
  };
  expect({{{7, 7, 3, 1, 1, 1}, {3, 3, 3, 1, 1, 1}}, 32, 40, 1, 16}, 2);
  expect({{{13, 11, 3}, {9, 11, 3, 1, 1, 2}}, 40, 32, 1, 4}, 3);

  // Its samples are alike, so a few of them, which oneDNN takes, give the results for all.
  const std::array<WindowAxis, 2> axes{{{8, 8, 3, 1, 1, 1}, {9, 7, 3}}};
  const auto sums_for = [&](std::uint64_t copies) {
    Computation computation;
    const Tensor image = computation.random_input({1, 8, 9, 32});
    const Tensor kernel = computation.random_input({3, 3, 32, 32});
    const Tensor y = ops::convolve(ops::broadcast(image, {copies, 8, 9, 32}), kernel, axes);
    const Tensor loss = ops::total(ops::square(y)) / static_cast<double>(copies);
    for (const Tensor& gradient : ops::gradients(loss, std::array{image, kernel}))
      computation.output(gradient);
    return computation.run_on(*cpu);
  };
  const auto few = sums_for(1);
  const auto many = sums_for(251);
  for (std::size_t i = 0; i < few.size(); ++i) expect_near(many[i], few[i], {1e-4, 10 * kUsualSum});
}

TEST_P(Conformance, ConvolvesInBfloat16) {
  std::size_t variant = 0;
  for (const WindowCase& shape : convolution_windows()) {
    expect_convolution(*backend_, shape, variant++, Element::kBfloat16);
  }
}

TEST_P(Conformance, ConvolvesRandomShapes) {
  for (std::size_t seed = 0; seed < cases(100); ++seed) {
    Computation dice(seed);
    expect_convolution(*backend_, random_window(dice, false), seed,
                       seed % 5 == 0 ? Element::kBfloat16 : Element::kFloat32);
  }
}

TEST_P(Conformance, PoolsForwardAndBackwardAndGivesATieToTheFirst) {
  for (const WindowCase& shape : undilated_windows()) {
    expect_poolings(*backend_, shape, Element::kFloat32);
    expect_poolings(*backend_, shape, Element::kBfloat16);
  }
}

TEST_P(Conformance, PoolsWindowsLargerThanABlockHasThreads) {
  expect_poolings(*backend_, {{{3000, 1, 3000}}, 3}, Element::kFloat32);
  expect_poolings(*backend_, {{{224, 1, 224}, {224, 1, 224}}, 2, 1, 1, 1}, Element::kFloat32);
  expect_poolings(*backend_, {{{40, 14, 23, 3, 1, 11}, {30, 15, 20, 2, 1, 9}}, 2, 1, 1, 1},
                  Element::kFloat32);
}

TEST_P(Conformance, PoolsWithoutHidingANanOrAnInfinity) {
  const std::array<WindowAxis, 1> triples{{{12, 4, 3, 3}}};
  Computation computation;
  const Tensor x = computation.input(
      {1, 12, 1}, {NAN, 1, 2, 1, NAN, 2, -HUGE_VAL, -HUGE_VAL, -HUGE_VAL, 1, HUGE_VAL, 2});
  expect_near(result_of(computation, ops::pool(x, PoolingKind::kMax, triples)),
              {NAN, NAN, -HUGE_VAL, HUGE_VAL});
}

TEST_P(Conformance, PoolsRandomShapes) {
  for (std::size_t seed = 0; seed < cases(60); ++seed) {
    Computation dice(seed);
    expect_poolings(*backend_, random_window(dice, true),
                    seed % 5 == 0 ? Element::kBfloat16 : Element::kFloat32);
  }
}

}  // namespace
}  // namespace stoker::trainer
