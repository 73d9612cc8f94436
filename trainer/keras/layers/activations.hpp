#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "trainer/keras/layer.hpp"

namespace stoker::trainer {

struct Activation {
  std::function<Tensor(Tensor)> function;  // empty for linear
  std::string_view name = "linear";        // in keras.activations. Empty for any other.

  Tensor operator()(Tensor x) const { return function ? function(x) : x; }
  bool is_relu() const { return name == "relu"; }
};

// A layer's "activation": a name, or a layer without weights.
Activation parse_activation(const std::optional<JsonValue>& value);

}  // namespace stoker::trainer
