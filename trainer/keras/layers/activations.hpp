#pragma once

#include <optional>

#include "trainer/keras/layer.hpp"

namespace stoker::trainer {

struct Activation {
  Tensor (*function)(Tensor) = nullptr;  // null for linear

  Tensor operator()(Tensor x) const { return function != nullptr ? function(x) : x; }
  bool is_relu() const { return function == ops::relu; }
};

// A layer's "activation".
Activation parse_activation(const std::optional<JsonValue>& value);

}  // namespace stoker::trainer
