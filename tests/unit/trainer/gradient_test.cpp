// Each operation's gradient on a back end, against finite differences of the reference.
#include <array>

#include "tests/unit/trainer/backend_fixture.hpp"
#include "tests/unit/trainer/small_networks.hpp"
#include "trainer/model/step_arrays.hpp"
#include "trainer/ops/convolution.hpp"
#include "trainer/ops/gather.hpp"
#include "trainer/ops/gradients.hpp"
#include "trainer/ops/matmul.hpp"
#include "trainer/ops/normalize.hpp"
#include "trainer/ops/reduce.hpp"
#include "trainer/ops/softmax.hpp"

namespace stoker::trainer {
namespace {

using Leaves = std::vector<Tensor>;

struct GradientCase {
  std::vector<Shape> shapes;
  Tensor (*formula)(const Leaves&);
};

void expect_gradients_of(Backend& backend, const std::vector<GradientCase>& all) {
  for (std::size_t i = 0; i < all.size(); ++i) {
    Computation computation;
    Leaves leaves;
    for (const Shape& shape : all[i].shapes) leaves.push_back(computation.random_input(shape));
    EXPECT_EQ(computation.gradient_difference_on(backend, all[i].formula(leaves), leaves, {1e-4}),
              "")
        << "in the case " << i;
  }
}

TEST_P(Conformance, FindsEachFunctionsGradient) {
  using enum Function;
  for (int number = static_cast<int>(kNegate); number <= static_cast<int>(kLastFunction);
       ++number) {
    const auto function = static_cast<Function>(number);
    if (function == kBelow || function == kDraw) continue;
    SCOPED_TRACE(number);
    Computation computation;
    const bool is_positive =
        function == kSqrt || function == kLog || function == kLog1p || function == kPower;
    const Tensor a = computation.random_input({3, 7}, is_positive ? 0.1 : -3, 3);
    const Tensor b = computation.random_input({7}, -2, 2);
    const Tensor c = computation.random_input({3, 1});
    const int arity = arity_of(function);
    const Tensor y = arity == 1   ? ops::apply(function, {a})
                     : arity == 2 ? ops::apply(function, {a, b})
                                  : ops::apply(function, {ops::relu(a), b, c});
    expect_gradients(computation, y, {a, b, c});
  }
}

TEST_P(Conformance, FindsTheGradientsOfViewsAndReductions) {
  using namespace ops;
  expect_gradients_of(
      *backend_,
      {{{{2, 3, 4}}, [](auto& x) { return reshape(permute(x[0], {1, 2, 0}), {6, 4}); }},
       {{{2, 1, 4}}, [](auto& x) { return repeat(broadcast(x[0], {3, 2, 2, 4}), 1, 3); }},
       {{{5, 7}}, [](auto& x) { return slice(flip(x[0], 0), 1, 5, 3, -2); }},
       {{{2, 3}}, [](auto& x) { return pad(x[0], {1, 0}, {2, 3}); }},
       {{{2, 3}, {2, 1}}, [](auto& x) { return concatenate(Leaves{x[0], x[1], x[0]}, 1); }},
       // Slices that meet, that interleave, and that don't.
       {{{8, 2}},
        [](auto& x) {
          return slice(x[0], 0, 0, 4) * slice(x[0], 0, 3, 4) + slice(x[0], 0, 4, 4) +
                 slice(x[0], 0, 0, 4, 2) * slice(x[0], 0, 7, 4, -2) + total(x[0]);
        }},
       {{{70}},
        [](auto& x) {
          Leaves picks;
          for (int i = 0; i < 150; ++i)
            picks.push_back(slice(x[0], 0, i < 50 ? i : i * 17 % 70, 1));
          return concatenate(picks, 0);
        }},
       {{{2, 3, 4}}, [](auto& x) { return sum(x[0], {0, 2}) * mean(x[0], {1}); }},
       {{{2, 3, 4}}, [](auto& x) { return max(x[0], {0, 2}) * min(x[0], {1}); }},
       {{{2, 3, 4}}, [](auto& x) { return softmax(x[0], {1}) + softmax(x[0], {0, 2}); }},
       {{{3, 4}}, [](auto& x) { return log_softmax(x[0], {1}); }},
       {{{9}}, [](auto& x) { return power(x[0], 3) + power(x[0], 2) + clip(x[0], -0.5, 0.5); }},
       {{{9}, {9}}, [](auto& x) { return divide_no_nan(x[0], sign(relu(x[1])) * (x[1] + 1)); }}});
}

TEST_P(Conformance, FindsTheGradientsOfProductsAndWindows) {
  using namespace ops;
  static constexpr std::array<WindowAxis, 2> kAxes{{{5, 3, 3, 2, 1, 1}, {4, 4, 2}}};
  expect_gradients_of(
      *backend_,
      {{{{2, 3, 4}, {4, 5}}, [](auto& x) { return matmul(x[0], x[1]); }},
       {{{4}, {5, 4}}, [](auto& x) { return matmul(x[0], swap_axes(x[1], 0, 1)); }},
       {{{2, 1, 3, 4}, {3, 4, 2}}, [](auto& x) { return matmul(x[0], x[1]); }},
       {{{2, 3, 4}}, [](auto& x) { return matmul(x[0], swap_axes(x[0], 1, 2)); }},
       {{{3, 2, 4}, {4, 3, 5}}, [](auto& x) { return matmul(x[0], permute(x[1], {1, 0, 2})); }},
       {{{2, 5, 4, 4}, {3, 2, 2, 6}, {6}},
        [](auto& x) { return convolve(x[0], x[1], kAxes, x[2], true); }},
       {{{2, 3, 4, 3}, {3, 2, 2, 3}},
        [](auto& x) { return convolve_transposed(x[0], x[1], kAxes); }},
       {{{2, 5, 4, 3}}, [](auto& x) { return pool(x[0], PoolingKind::kMax, kAxes); }},
       {{{2, 5, 4, 3}}, [](auto& x) { return pool(x[0], PoolingKind::kAverage, kAxes); }},
       {{{4, 3}, {2, 5}}, [](auto& x) { return gather(x[0], x[1] * 3 + 2); }}});
}

TEST_P(Conformance, FindsTheGradientsOfNormalizations) {
  using namespace ops;
  expect_gradients_of(
      *backend_,
      {{{{3, 5, 4}, {4}, {4}},
        [](auto& x) { return normalize(x[0], {0, 1}, 0.01, x[1], x[2]).output; }},
       {{{3, 5}, {5}, {5}}, [](auto& x) { return normalize(x[0], {1}, 0.01, x[1], x[2]).output; }},
       {{{2, 3, 2, 2}, {2, 2}}, [](auto& x) { return normalize(x[0], {1, 3}, 0.01, x[1]).output; }},
       {{{7, 3}, {3}}, [](auto& x) { return normalize(x[0], {0}, 0.01, 1, x[1]).output; }},
       {{{1, 3}, {3}}, [](auto& x) { return normalize(x[0], {0}, 0.01, x[1]).output; }}});
}

// Where a finite difference would be wrong.
TEST_P(Conformance, PassesGradientsAtCornersAsKerasDoes) {
  using namespace ops;
  const auto gradient_of = [&](Tensor (*formula)(Tensor)) {
    Computation computation;
    const Tensor x = computation.input({4}, {-1, 0, 2, 2});
    return result_of(computation, gradients(total(formula(x)), {&x, 1}).front());
  };
  EXPECT_EQ(gradient_of(relu), (Doubles{0, 0, 1, 1}));
  EXPECT_EQ(gradient_of(ops::abs), (Doubles{-1, 0, 1, 1}));
  EXPECT_EQ(gradient_of([](Tensor x) { return maximum(x, 0); }), (Doubles{0, 0.5, 1, 1}));
  EXPECT_EQ(gradient_of([](Tensor x) { return max(x, {0}); }), (Doubles{0, 0, 0.5, 0.5}));
  EXPECT_EQ(gradient_of([](Tensor x) { return clip(x, 0, 2); }), (Doubles{0, 1, 1, 1}));
  EXPECT_EQ(gradient_of([](Tensor x) { return x * stop_gradient(x); }), (Doubles{-1, 0, 2, 2}));
  EXPECT_EQ(gradient_of([](Tensor x) { return divide_no_nan(4, x); }), (Doubles{-4, 0, -1, -1}));
  EXPECT_EQ(gradient_of([](Tensor x) { return cast(x, Element::kInt32); }), Doubles(4));
  EXPECT_EQ(gradient_of([](Tensor x) { return square(cast(x, Element::kBfloat16)); }),
            (Doubles{-2, 0, 4, 4}));
}

// Smooth throughout, since a finite difference is wrong across a corner. It has a shared layer, a
// frozen one, branches that join, a tensor joined to itself, and an output that is read again.
constexpr std::string_view kBranches = R"({"class_name": "Functional", "config": {"layers": [
  {"class_name": "InputLayer", "name": "a", "config": {"shape": [9, 2]}},
  {"class_name": "InputLayer", "name": "b", "config": {"shape": [9, 2]}},
  {"class_name": "Conv1D", "name": "shared", "inbound_nodes": [[["a", 0, 0]], [["b", 0, 0]]],
   "config": {"filters": 3, "kernel_size": 2, "dilation_rate": 2, "padding": "causal", "activation": "tanh"}},
  {"class_name": "Concatenate", "name": "long", "config": {"axis": 1},
   "inbound_nodes": [[["shared", 0, 0], ["shared", 1, 0], ["shared", 0, 0]]]},
  {"class_name": "Dense", "name": "frozen", "inbound_nodes": [[["long", 0, 0]]],
   "config": {"units": 2, "trainable": false, "activation": "gelu"}},
  {"class_name": "AveragePooling1D", "name": "pool", "inbound_nodes": [[["frozen", 0, 0]]],
   "config": {"pool_size": 4, "padding": "same"}},
  {"class_name": "Flatten", "name": "flat", "inbound_nodes": [[["pool", 0, 0]]]},
  {"class_name": "GlobalAveragePooling1D", "name": "mean", "inbound_nodes": [[["long", 0, 0]]]},
  {"class_name": "Dense", "name": "first", "inbound_nodes": [[["flat", 0, 0]]],
   "config": {"units": 2, "use_bias": false}},
  {"class_name": "Concatenate", "name": "wide", "inbound_nodes": [[["first", 0, 0], ["mean", 0, 0]]]},
  {"class_name": "Dense", "name": "second", "inbound_nodes": [[["wide", 0, 0]]],
   "config": {"units": 4, "activation": "softmax"}}],
  "input_layers": [["a", 0, 0], ["b", 0, 0]],
  "output_layers": [["first", 0, 0], ["second", 0, 0], ["first", 0, 0]]}})";

TEST_P(Conformance, NetworkGradientsMatchFiniteDifferences) {
  for (const std::string_view json : {kBranches, kImageModel, kSequenceModel}) {
    const KerasModel model(json);
    const Network& network = model.built.network;
    Computation computation;
    computation.add_array(computation.random_values(network.parameters.weight_floats));
    computation.add_array({});
    ASSERT_EQ(computation.add_array(computation.multiples(16, 1000), Element::kInt32),
              kMessageArray);
    Leaves inputs;
    for (const Port& port : network.inputs) {
      inputs.push_back(computation.random_input(with_batch(3, port.shape)));
    }
    Trace trace(computation.graph, network.parameters, true);
    Leaves outputs;
    for (const Value& output : network.forward(trace, inputs)) {
      outputs.push_back(ops::reshape(output.tensor, {output.tensor.size()}));
    }
    Leaves weights;
    for (const Weight& weight : network.parameters.weights) {
      if (weight.trainable) weights.push_back(trace.leaf_of(weight));
    }
    expect_gradients(computation, ops::concatenate(outputs, 0), weights);
  }
}

}  // namespace
}  // namespace stoker::trainer
