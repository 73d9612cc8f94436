#include <fmt/format.h>
#include <array>
#include "common/text.hpp"
#include "trainer/keras/layer_classes.hpp"
#include "trainer/keras/layers/axes.hpp"
#include "trainer/keras/layers/masks.hpp"
#include "trainer/keras/layers/normalization.hpp"
#include "trainer/ops/matmul.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {
namespace {

LayerRecipe parse_concatenate(LayerOptions& options) {
  const double keras_axis = options.axis();
  return [=](const LayerCall& call) {
    const std::vector<Tensor> inputs = call.inputs();
    const std::size_t axis = call.axis(keras_axis, inputs.front());
    Shape shape = inputs.front().shape();
    for (const Tensor& x : inputs) {
      if (x.rank() == shape.size()) shape[axis] = x.shape()[axis];
      if (x.shape() == shape) continue;
      call.refuse(fmt::format("cannot join {} and {}. They may differ only along axis {}.",
                              format_shape(sample_shape(inputs.front())),
                              format_shape(sample_shape(x)), keras_axis));
    }
    return Results({Value{ops::concatenate(inputs, axis), joined_mask(call, axis)}});
  };
}

// The samples broadcast: one with fewer axes gets the others right after the batch's.
std::vector<Tensor> aligned_inputs(const LayerCall& call) {
  std::vector<Tensor> inputs = call.inputs();
  Shape common;
  for (const Tensor& x : inputs) common = ops::common_shape(call.graph(), common, sample_shape(x));
  for (Tensor& x : inputs) {
    Shape shape = x.shape();
    shape.insert(shape.begin() + 1, common.size() + 1 - x.rank(), 1);
    x = ops::reshape(x, shape);
  }
  return inputs;
}

void require_two_inputs(const LayerCall& call) {
  if (call.values.size() == 2) return;
  call.refuse(fmt::format("takes two inputs, not {}. Change its call.", call.values.size()));
}

template <Function kJoin>
Tensor join_inputs(const LayerCall& call) {
  const std::vector<Tensor> inputs = aligned_inputs(call);
  if (kJoin != Function::kAdd && kJoin != Function::kSubtract) {
    if (const auto merged = merge_unmasked(call, kJoin, inputs)) return *merged;
  }
  Tensor joined = inputs.front();
  for (const Tensor& x : std::span(inputs).subspan(1)) joined = ops::apply(kJoin, {joined, x});
  return joined;
}

template <Function kJoin>
LayerRecipe parse_merge(LayerOptions& /*options*/) {
  return join_inputs<kJoin>;
}

LayerRecipe parse_subtract(LayerOptions& /*options*/) {
  return [](const LayerCall& call) {
    require_two_inputs(call);
    return join_inputs<Function::kSubtract>(call);
  };
}

LayerRecipe parse_average(LayerOptions& /*options*/) {
  return [](const LayerCall& call) {
    return join_inputs<Function::kAdd>(call) / static_cast<double>(call.values.size());
  };
}

// One of Dot's inputs.
struct DotFactor {
  DotFactor(Tensor x, std::size_t axis, bool normalize) {
    if (normalize) x = to_unit_length(x, {axis}, 1e-7);
    Axes order = axes_other_than(x, {axis});
    other_extents = extents_along(x, {order.begin() + 1, order.end()});
    order.push_back(axis);
    rows = ops::reshape(ops::permute(x, order),
                        {x.shape()[0], element_count(other_extents), x.shape()[axis]});
  }

  Shape other_extents;  // of a sample
  Tensor rows;          // (samples, all of those, the axis)
};

LayerRecipe parse_dot(LayerOptions& options) {
  const JsonValue given = options.at("axes");
  const KerasAxes axes = parse_axes(given);
  if (given.is_list() && axes.size() != 2) given.refuse("an axis, or one for each of two inputs");
  const bool normalize = options.boolean("normalize", false);
  return [=](const LayerCall& call) {
    require_two_inputs(call);
    const std::vector<Tensor> inputs = call.inputs();
    const DotFactor a(inputs[0], call.axis(axes.front(), inputs[0]), normalize);
    const DotFactor b(inputs[1], call.axis(axes.back(), inputs[1]), normalize);
    if (a.rows.shape()[2] != b.rows.shape()[2]) {
      call.refuse(fmt::format(R"(multiplies {} values by {}. Change "axes", or its inputs.)",
                              a.rows.shape()[2], b.rows.shape()[2]));
    }
    Shape shape = a.other_extents;
    shape.insert(shape.end(), b.other_extents.begin(), b.other_extents.end());
    const Tensor products = element_count(shape) == 1
                                ? ops::sum(a.rows * b.rows, {2})
                                : ops::matmul(a.rows, ops::swap_axes(b.rows, 1, 2));
    return ops::reshape(products, with_batch(a.rows.shape()[0], shape.empty() ? Shape{1} : shape));
  };
}

}  // namespace

LayerFamily merging_layers() {
  static constexpr auto kClasses = std::to_array<LayerClass>({
      {"Concatenate", "concatenate", parse_concatenate, kTakesList | kKeepsIntegers},
      {"Add", "add", parse_merge<Function::kAdd>, kTakesList | kPassesMask},
      {"Subtract", "subtract", parse_subtract, kTakesList | kPassesMask},
      {"Average", "average", parse_average, kTakesList | kPassesMask},
      {"Multiply", "multiply", parse_merge<Function::kMultiply>, kTakesList | kPassesMask},
      {"Maximum", "maximum", parse_merge<Function::kMaximum>, kTakesList | kPassesMask},
      {"Minimum", "minimum", parse_merge<Function::kMinimum>, kTakesList | kPassesMask},
      {"Dot", "dot", parse_dot, kTakesList},
  });
  return kClasses;
}

}  // namespace stoker::trainer
