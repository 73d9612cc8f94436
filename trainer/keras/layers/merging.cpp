#include <fmt/core.h>
#include <array>
#include "common/text.hpp"
#include "trainer/keras/layer_classes.hpp"
#include "trainer/ops/views.hpp"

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
    return ops::concatenate(inputs, axis);
  };
}

std::vector<Tensor> inputs_of_one_shape(const LayerCall& call) {
  std::vector<Tensor> inputs = call.inputs();
  for (const Tensor& x : inputs) {
    if (x.shape() == inputs.front().shape()) continue;
    call.refuse(
        fmt::format("gets {} and {}, and the trainer does not broadcast. Give them one shape.",
                    format_shape(sample_shape(inputs.front())), format_shape(sample_shape(x))));
  }
  return inputs;
}

Tensor sum_of_inputs(const LayerCall& call) {
  const std::vector<Tensor> inputs = inputs_of_one_shape(call);
  Tensor sum = inputs.front();
  for (const Tensor& x : std::span(inputs).subspan(1)) sum = sum + x;
  return sum;
}

LayerRecipe parse_add(LayerOptions& /*options*/) {
  return sum_of_inputs;
}

LayerRecipe parse_subtract(LayerOptions& /*options*/) {
  return [](const LayerCall& call) {
    const std::vector<Tensor> inputs = inputs_of_one_shape(call);
    if (inputs.size() != 2) {
      call.refuse(fmt::format("takes two inputs, not {}. Change its call.", inputs.size()));
    }
    return inputs[0] - inputs[1];
  };
}

LayerRecipe parse_average(LayerOptions& /*options*/) {
  return [](const LayerCall& call) {
    return sum_of_inputs(call) / static_cast<double>(call.values.size());
  };
}

}  // namespace

LayerFamily merging_layers() {
  static constexpr auto kClasses = std::to_array<LayerClass>({
      {"Concatenate", "concatenate", parse_concatenate, kTakesList | kKeepsIntegers},
      {"Add", "add", parse_add, kTakesList},
      {"Subtract", "subtract", parse_subtract, kTakesList},
      {"Average", "average", parse_average, kTakesList},
  });
  return kClasses;
}

}  // namespace stoker::trainer
