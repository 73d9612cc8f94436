// What the operations of ops/ mean. The reference takes the nodes that they write on trust.
#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <functional>

#include "tests/unit/trainer/backend_fixture.hpp"
#include "trainer/ops/convolution.hpp"
#include "trainer/ops/matmul.hpp"
#include "trainer/ops/normalize.hpp"
#include "trainer/ops/reduce.hpp"
#include "trainer/ops/softmax.hpp"

namespace stoker::trainer {
namespace {

class Operations : public testing::Test {
 protected:
  Doubles plain(Tensor y) const { return evaluate_plainly(y, computation_.values()); }

  static void expect_refusal(const std::function<void()>& action, const char* words) {
    EXPECT_THAT(action, testing::ThrowsMessage<SpecError>(testing::HasSubstr(words)));
  }

  Computation computation_;
  Tensor x_ = computation_.input({2, 3}, {1, 2, 3, 4, 5, 6});
};

TEST_F(Operations, MoveValuesAsNumPyDoes) {
  using namespace ops;
  EXPECT_EQ(plain(swap_axes(x_, 0, 1)), (Doubles{1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(plain(permute(reshape(repeat(x_, 0, 2), {2, 2, 3}), {2, 0, 1})),
            (Doubles{1, 1, 4, 4, 2, 2, 5, 5, 3, 3, 6, 6}));
  EXPECT_EQ(plain(flip(x_, 1)), (Doubles{3, 2, 1, 6, 5, 4}));
  EXPECT_EQ(plain(slice(x_, 1, 2, 2, -2)), (Doubles{3, 1, 6, 4}));
  EXPECT_EQ(plain(pad(x_, {1, 0}, {0, 1})), (Doubles{0, 0, 0, 0, 1, 2, 3, 0, 4, 5, 6, 0}));
  EXPECT_EQ(plain(concatenate(std::array{x_, slice(x_, 1, 0, 1)}, 1)),
            (Doubles{1, 2, 3, 1, 4, 5, 6, 4}));
  EXPECT_EQ(plain(stack(std::array{x_, -x_}, 1)),
            (Doubles{1, 2, 3, -1, -2, -3, 4, 5, 6, -4, -5, -6}));
}

TEST_F(Operations, ComputeAsNumPyDoes) {
  using namespace ops;
  EXPECT_EQ(plain(mean(x_, {0})), (Doubles{2.5, 3.5, 4.5}));
  EXPECT_EQ(plain(min(x_, {1})), (Doubles{1, 4}));
  EXPECT_EQ(plain(argmax(minimum(x_, 5), 1)), (Doubles{2, 1}));
  EXPECT_EQ(plain(x_ * count_along(x_, 1)), (Doubles{0, 2, 6, 0, 5, 12}));
  EXPECT_EQ(plain(matmul(x_, swap_axes(x_, 0, 1))), (Doubles{14, 32, 32, 77}));
  EXPECT_EQ(plain(power(x_, 3) - power(x_, 0)), (Doubles{0, 7, 26, 63, 124, 215}));
  EXPECT_EQ(plain(total(fill(computation_.graph, {2, 3}, 2) * 3 + 1)), Doubles{42});
  EXPECT_EQ(plain(fill(computation_.graph, {2, 2}, 1) * total(x_)), Doubles(4, 21));
  expect_near(plain(clip(computation_.input({3}, {NAN, -3, 3}), -1, 2)), {NAN, -1, 2});
}

TEST_F(Operations, KeepAnInt64sDigitsThroughAnyChainOfViews) {
  Tensor ids = ops::cast(computation_.input({2}, {0x1p40, 3}, Element::kInt64), Element::kInt32);
  // To follow each path, or to recurse, would never end or overflow the stack.
  for (int i = 0; i < 60; ++i) ids = ops::slice(ops::concatenate(std::array{ids, ids}, 0), 0, 1, 2);
  for (int i = 0; i < 40'000; ++i) ids = ops::flip(ids, 0);
  EXPECT_EQ(plain(ops::as_float32(ids)), (Doubles{0x1p40, 3}));
}

TEST_F(Operations, MultiplyInBfloat16AfterAnyChainOfViews) {
  Tensor x = x_;
  for (int i = 0; i < 100'001; ++i) x = ops::swap_axes(x, 0, 1);
  computation_.graph.enter({"a product", Element::kBfloat16});
  EXPECT_EQ(plain(ops::matmul(x_, x)), (Doubles{14, 32, 32, 77}));
}

TEST_F(Operations, RefuseShapesThatDontFitInTheScopesName) {
  using namespace ops;
  computation_.graph.enter({"the layer"});
  expect_refusal([&] { x_ + swap_axes(x_, 0, 1); },
                 "the layer cannot broadcast (2, 3) with (3, 2)");
  expect_refusal([&] { reshape(x_, {4}); }, "cannot make");
  expect_refusal([&] { broadcast(x_, {3}); }, "cannot spread");
  expect_refusal([&] { permute(x_, {0, 0}); }, "each axis of its input once");
  expect_refusal([&] { matmul(x_, x_); }, "cannot multiply (2, 3) by (2, 3)");
  expect_refusal([&] { concatenate(std::array{x_, total(x_)}, 1); }, "cannot join");
  expect_refusal([&] { slice(x_, 1, 1, 3); }, "more than there is");
  expect_refusal([&] { repeat(x_, 0, 0); }, "leaves no values");
}

TEST_F(Operations, RefuseSizesThatWouldOverflow) {
  using namespace ops;
  expect_refusal([&] { repeat(x_, 0, 1UL << 63); }, "needs an array of more than");
  expect_refusal([&] { pad(x_, {1UL << 63, 0}, {1UL << 63, 1}); }, "needs an array of more than");
  expect_refusal([&] { pad(x_, {0, 0}, {0, UINT64_MAX}); }, "needs an array of more than");
  expect_refusal([&] { slice(x_, 1, 0, 5, 1L << 62); }, "more than there is");
  expect_refusal([&] { slice(x_, 1, 2, UINT64_MAX, 1); }, "more than there is");
  expect_refusal([&] { slice(x_, 1, 0, 3, INT64_MIN); }, "more than there is");
  const std::array<WindowAxis, 1> dilated{{{2, 2, 257, 1, 1 << 24, 1UL << 31}}};
  const Tensor kernel = fill(computation_.graph, {257, 3, 1}, 1);
  expect_refusal([&] { convolve(expand_dims(x_, 0), kernel, dilated); }, "with its padding");
}

TEST_P(Conformance, TakesASoftmaxWithoutOverflow) {
  Computation computation;
  const Tensor x = computation.input({2, 3}, {1000, 1001, 999, -1000, -999, -1001});
  const double total = 1 + std::exp(1) + std::exp(-1);
  const Doubles shares{1 / total, std::exp(1) / total, std::exp(-1) / total};
  expect_near(result_of(computation, ops::softmax(x, {1})),
              {shares[0], shares[1], shares[2], shares[0], shares[1], shares[2]});
  expect_near(result_of(computation, ops::log_softmax(x, {0})), {0, 0, 0, -2000, -2000, -2000});
}

// Far from 0, the mean of the squares would have no digits left for the variance.
TEST_P(Conformance, NormalizesByTheMomentsAlsoFarFromZero) {
  for (const auto& [shape, centre] : std::vector<std::pair<Shape, double>>{
           {{3, 10, 16}, 3}, {{2, 700, 1}, 3}, {{1, 1, 3}, 3}, {{25, 200, 9}, 1000}}) {
    Computation computation;
    const Tensor x = computation.random_input(shape, centre - 1, centre + 1);
    const Tensor scale = computation.random_input({shape.back()});
    const Tensor offset = computation.random_input({shape.back()});
    const Tensor mean = ops::mean(x, {0, 1});
    const Tensor variance = ops::mean(ops::square(x - mean), {0, 1});
    const auto expect_as = [&](Tensor actual, Tensor due) {
      expect_near(result_of(computation, actual), evaluate_plainly(due, computation.values()),
                  {centre * 1e-6 + 5e-5});
    };
    const ops::Normalized normalized = ops::normalize(x, {0, 1}, 0.01, scale, offset);
    expect_as(normalized.output, (x - mean) / ops::sqrt(variance + 0.01) * scale + offset);
    expect_as(normalized.mean - centre, mean - centre);
    expect_as(normalized.variance, variance);
  }
}

}  // namespace
}  // namespace stoker::trainer
