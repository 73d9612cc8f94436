#include <fmt/format.h>

#include <array>

#include "common/text.hpp"
#include "trainer/keras/layer_classes.hpp"
#include "trainer/keras/layers/cells.hpp"
#include "trainer/ops/views.hpp"

namespace stoker::trainer {
namespace {

// The wrapped layer's result for what `take` makes of the input and its mask.
Value apply_to_steps(const LayerCall& call, std::uint64_t steps,
                     const std::function<Tensor(Tensor)>& take) {
  Value input = call.values.front();
  input.tensor = take(input.tensor);
  input.mask =
      input.mask && call.wrapped->reads_mask ? std::optional(take(*input.mask)) : std::nullopt;
  const std::vector<Value> results = call.wrapped->apply(input, steps);
  const Tensor y = results.front().tensor;
  if (results.size() != 1 || y.rank() == 0 || y.shape()[0] != input.tensor.shape()[0]) {
    call.refuse("needs one result for each step of each sample. Change its layer.");
  }
  return results.front();
}

Results distribute_over_time(const LayerCall& call) {
  const Tensor x = call.input();
  const std::optional<Tensor>& mask = call.values.front().mask;
  if (x.rank() < 3 || (mask && (mask->rank() < 2 || mask->shape()[0] != x.shape()[0] ||
                                mask->shape()[1] != x.shape()[1]))) {
    call.refuse(
        fmt::format("takes samples with steps and at least one more axis, and a mask by "
                    "steps, but gets {}. Change its input.",
                    format_shape(sample_shape(x))));
  }
  const std::uint64_t samples = x.shape()[0];
  const std::uint64_t steps = x.shape()[1];
  Value result;
  if (call.is_training && call.wrapped->uses_batch_statistics) {
    // In Keras each step has statistics of its own, and moves the averages in turn.
    require_unrollable(call, steps);
    std::vector<Tensor> outputs;
    for (std::uint64_t step = 0; step < steps; ++step) {
      result = apply_to_steps(call, 1, [&](Tensor all) { return step_of(all, 1, step); });
      outputs.push_back(result.tensor);
    }
    result.tensor = ops::stack(outputs, 1);
  } else {
    result = apply_to_steps(call, steps, [&](Tensor all) {
      Shape folded = sample_shape(all);
      folded[0] *= samples;
      return ops::reshape(all, folded);
    });
    result.tensor = ops::reshape(
        result.tensor, with_batch(samples, with_batch(steps, sample_shape(result.tensor))));
  }
  result.mask = mask;
  return Results({result});
}

}  // namespace

LayerFamily wrapper_layers() {
  static constexpr auto kClasses = std::to_array<LayerClass>({
      {"TimeDistributed", "time_distributed",
       [](LayerOptions&) { return LayerRecipe(distribute_over_time); },
       kWrapsLayer | kKeepsIntegers | kReadsMask | kPassedMaskBefore316 | kSavesOnlyGivenTraining},
  });
  return kClasses;
}

}  // namespace stoker::trainer
