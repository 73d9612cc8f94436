#include "trainer/check/library_setup.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "common/error.hpp"
#include "trainer/check/seeded_data.hpp"

namespace stoker::trainer {
namespace {

using Draw = decltype(TrialArray::draw);
constexpr std::optional<std::size_t> kShared;

// For a factor in a sum of so many terms.
Draw spread_for(std::uint32_t key, std::size_t terms = 1) {
  const float most = 1 / std::sqrt(static_cast<float>(terms));
  return [=](std::size_t count) { return noise(key, count, -most, most); };
}

// It has all of the arrays, in order.
TrialSetup single_call(Work work, std::vector<TrialArray> arrays) {
  TrialCall call{std::move(work), std::vector<std::size_t>(arrays.size()), arrays.size() - 1};
  std::iota(call.arrays.begin(), call.arrays.end(), 0);
  return {std::move(arrays), {std::move(call)}};
}

template <typename Kind>
auto& sample_count(Kind& work) {
  if constexpr (requires { work.depth; }) {
    return work.batch > 1 ? work.batch : (work.rows >= work.depth ? work.rows : work.depth);
  } else if constexpr (requires { work.count; }) {
    return work.count;
  } else {
    return work.samples;
  }
}

struct TrialSizes {
  const Step& step;
  std::size_t samples;
  std::size_t distinct;
  Element element = step.arrays.front().element;
};

// Only a product of the step's own size keeps the step's gaps.
TrialArray factor_array(const TrialSizes& sizes, MatrixProduct::Factor& factor, Shape shape,
                        std::optional<std::size_t> sample_axis) {
  if (factor.batch_stride == 0) shape[0] = 1;
  if (sample_axis == 0U && factor.batch_stride == 0) sample_axis = kShared;
  if (factor.is_transposed) {
    std::swap(shape[1], shape[2]);
    if (sample_axis > 0U) sample_axis = 3 - *sample_axis;
  }
  if (sizes.samples != samples_in(sizes.step)) {
    factor.leading = shape[2];
    if (factor.batch_stride != 0) factor.batch_stride = shape[1] * shape[2];
  }
  TrialArray array{sizes.element, shape, sample_axis};
  array.strides = {static_cast<std::int64_t>(factor.batch_stride),
                   static_cast<std::int64_t>(factor.leading), 1};
  return array;
}

TrialSetup set_up(const TrialSizes& sizes, MatrixProduct product) {
  const std::size_t* counted = &sample_count(product);
  sample_count(product) = sizes.samples;
  const auto axis_among = [&](const std::size_t& down, const std::size_t& across) {
    const std::array axes{&std::as_const(product).batch, &down, &across};
    const std::size_t axis = std::ranges::find(axes, counted) - axes.begin();
    return axis < axes.size() ? std::optional(axis) : kShared;
  };
  std::vector<TrialArray> arrays{
      factor_array(sizes, product.a, {product.batch, product.rows, product.depth},
                   axis_among(product.rows, product.depth)),
      factor_array(sizes, product.b, {product.batch, product.depth, product.columns},
                   axis_among(product.depth, product.columns)),
      {sizes.element,
       {product.batch, product.rows, product.columns},
       axis_among(product.rows, product.columns),
       {},
       "the product"}};
  arrays[0].draw = spread_for(0);
  arrays[1].draw = spread_for(1, counted == &product.depth ? sizes.distinct : product.depth);
  for (const std::size_t i : {0, 1}) arrays[i].offset = sizes.step.arrays[i].offset % 256;
  return single_call(product, std::move(arrays));
}

TrialSetup set_up(const TrialSizes& sizes, Convolution shape) {
  shape.samples = sizes.samples;
  TrialArray input{sizes.element, {shape.samples, shape.input_values() / shape.samples}, 0};
  TrialArray output{sizes.element, {shape.samples, shape.output_values() / shape.samples}, 0};
  TrialArray kernel{sizes.element, {shape.kernel_values()}};
  if (shape.pass == Convolution::Pass::kToKernel) {
    input.draw = spread_for(0);
    output.draw = spread_for(1, sizes.distinct * shape.window.output_positions());
    kernel.name = "the kernel's gradient";
    return single_call(shape, {input, output, kernel});
  }
  if (shape.pass == Convolution::Pass::kToInput) {
    output.draw = spread_for(0);
    kernel.draw = spread_for(1, shape.kernel_values() / shape.channels);
    input.name = "the transposed pass";
    return single_call(shape, {output, kernel, input});
  }
  input.draw = spread_for(0);
  kernel.draw = spread_for(1, shape.kernel_values() / shape.filters);
  output.name = "the output";
  if (!shape.has_bias) return single_call(shape, {input, kernel, output});
  const TrialArray bias{Element::kFloat32, {shape.filters}, kShared, spread_for(2, 16)};
  return single_call(shape, {input, kernel, bias, output});
}

TrialSetup set_up(const TrialSizes& sizes, Pooling shape) {
  shape.samples = sizes.samples;
  const Shape input{shape.samples, shape.window.input_positions() * shape.channels};
  const Shape output{shape.samples, shape.window.output_positions() * shape.channels};
  Pooling forward = shape;
  forward.is_gradient = false;
  TrialSetup setup{{{sizes.element, input, 0, spread_for(0)},
                    {sizes.element, output, 0, {}, "the output"},
                    {Element::kUInt8}},
                   {{forward, {0, 1, 2}, 1}}};
  if (!shape.is_gradient) return setup;
  setup.arrays.push_back({sizes.element, output, 0, spread_for(1)});
  setup.arrays.push_back({sizes.element, input, 0, {}, "the input's gradient"});
  setup.calls.push_back({shape, {3, 2, 4}, 2});
  return setup;
}

TrialSetup set_up(const TrialSizes& sizes, Gather shape) {
  shape.count = sizes.samples;
  TrialArray table{Element::kFloat32, {shape.rows * shape.width}};
  TrialArray rows{Element::kFloat32, {shape.count, shape.width}, 0};
  const TrialArray ids{Element::kInt32, {shape.count}, 0, [=](std::size_t count) {
                         return noise(1, count, 0, static_cast<float>(shape.rows));
                       }};
  if (shape.is_gradient) {
    rows.draw = spread_for(0);
    table.name = "the table's gradient";
    return single_call(shape, {rows, ids, table});
  }
  table.draw = spread_for(0);
  rows.name = "the output";
  return single_call(shape, {table, ids, rows});
}

// Rounding would tip a ReLU, so its sums are kept small, and its bias far to either side of 0.
TrialSetup set_up(const TrialSizes& sizes, Recurrence shape) {
  constexpr std::size_t kCandidateGate = 2;
  shape.samples = sizes.samples;
  const bool has_corner = shape.activation == CellActivation::kRelu;
  const std::size_t calm = has_corner ? 100 : 1;
  const auto bias = [=](std::size_t count) {
    std::vector<float> values = spread_for(3, 4 * calm)(count);
    for (std::size_t unit = 0; has_corner && unit < shape.units; ++unit)
      values[kCandidateGate * shape.units + unit] = unit % 3 == 2 ? -1 : 1;
    return values;
  };
  const Shape states{shape.steps, shape.samples, shape.units};
  const Element floats = Element::kFloat32;
  Recurrence forward = shape;
  forward.is_gradient = forward.wants_input = forward.wants_weights = false;
  TrialSetup setup{
      {{floats, {shape.steps, shape.samples, shape.width}, 1, spread_for(0)},
       {floats, {shape.width * shape.gate_floats()}, kShared, spread_for(1, shape.width * calm)},
       {floats,
        {shape.units * shape.gate_floats()},
        kShared,
        spread_for(2, 4 * shape.units * calm)},
       {floats, {shape.bias_rows() * shape.gate_floats()}, kShared, bias},
       {floats, states, 1, {}, "the output"},
       {floats}},
      {{forward, {0, 1, 2, 3, 4, 5}, 4}}};
  if (!shape.is_gradient) return setup;
  setup.arrays.push_back({floats, states, 1, spread_for(4)});
  for (std::size_t i = 0; i < 4; ++i) {
    TrialArray gradient{floats, setup.arrays[i].shape, setup.arrays[i].sample_axis};
    if (i == 0 ? shape.wants_input : shape.wants_weights)
      gradient.name = i == 0 ? "the input's gradient" : "a weight's gradient";
    setup.arrays.push_back(std::move(gradient));
  }
  setup.calls.push_back({shape, {0, 1, 2, 3, 4, 6, 5, 7, 8, 9, 10}, 7});
  return setup;
}

template <typename Result, typename Visitor>
Result visit_library_work(const Step& step, Visitor visitor) {
  require(!std::holds_alternative<MapKernel>(step.work), "a kernel has a trial of its own");
  return std::visit(
      [&]<typename Kind>(const Kind& work) -> Result {
        if constexpr (std::is_same_v<Kind, MapKernel>) {
          return {};
        } else {
          return visitor(work);
        }
      },
      step.work);
}

}  // namespace

std::size_t samples_in(const Step& step) {
  return visit_library_work<std::size_t>(step, [](const auto& work) { return sample_count(work); });
}

TrialSetup set_up_trial(const Step& step, std::size_t samples, std::size_t distinct) {
  return visit_library_work<TrialSetup>(
      step, [&](const auto& work) { return set_up({step, samples, distinct}, work); });
}

}  // namespace stoker::trainer
