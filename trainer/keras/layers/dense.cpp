#include <array>
#include "trainer/keras/layer_classes.hpp"
#include "trainer/keras/layers/kernel_and_bias.hpp"
#include "trainer/ops/matmul.hpp"

namespace stoker::trainer {
namespace {

LayerRecipe parse_dense(LayerOptions& options) {
  const std::size_t units = options.at("units").whole_number(1, kMostUnits);
  const KernelAndBias weights(options);
  return [=](const LayerCall& call) {
    const Tensor x = call.input();
    Tensor sums = ops::matmul(x, call.weight("vars/0", {x.shape().back(), units}, weights.kernel));
    if (weights.has_bias) sums = sums + call.weight("vars/1", {units}, weights.bias);
    return weights.activation(sums);
  };
}

}  // namespace

LayerFamily dense_layers() {
  static constexpr auto kClasses = std::to_array<LayerClass>({
      {"Dense", "dense", parse_dense, kConvertsIntegers | kPassesMask},
  });
  return kClasses;
}

}  // namespace stoker::trainer
