// Writes a model's calls into a graph, with the models in it inlined. It does for each call what
// Keras does around any layer's own code: types, masks, `training` and the activity regularizer.
#pragma once

#include <span>

#include "trainer/keras/architecture.hpp"
#include "trainer/model/precision.hpp"

namespace stoker::trainer {

// Without a `precision`, each layer has its own. `on_call` runs after each call, in its scope.
std::vector<Value> trace_model(const Architecture& model, std::optional<Precision> precision,
                               Trace& trace, std::span<const Tensor> inputs,
                               const std::function<void(const Layer&)>& on_call = {});

}  // namespace stoker::trainer
