#pragma once

#include "trainer/keras/initializers.hpp"
#include "trainer/keras/layers/activations.hpp"

namespace stoker::trainer {

// The options that Dense and the convolutions share.
struct KernelAndBias {
  explicit KernelAndBias(LayerOptions& options, const std::string& stem = "kernel")
      : has_bias(options.boolean("use_bias", true)),
        kernel(options.weight(stem, glorot_uniform())),
        bias(options.weight("bias")) {
    options.attempt([&] { activation = parse_activation(options.find("activation")); });
  }

  Activation activation;
  bool has_bias;
  WeightOptions kernel;
  WeightOptions bias;
};

}  // namespace stoker::trainer
