// Where each gradient of a backward pass is kept. A gradient's buffer is used again as soon as its
// node has passed it on, which keeps the pass in a few buffers, and those in the cache.
#pragma once

#include <optional>
#include <vector>

#include "trainer/model/graph.hpp"

namespace stoker::trainer {

// The first contribution to a tensor's gradient is written to the tensor's own place. A later one,
// as from a shared layer or a branch, goes to a spare place and is then added.
struct Contribution {
  TensorId tensor;
  std::optional<std::size_t> spare_buffer;
};

struct GradientPlan {
  struct Step {
    std::size_t node;
    std::vector<std::optional<Contribution>> inputs;

    std::vector<bool> wanted() const;  // by input
  };

  std::vector<std::size_t> buffer_floats;
  std::vector<std::optional<std::size_t>> buffer_of;  // by tensor; weights have their own array
  std::vector<std::optional<Contribution>> outputs;   // from the losses
  std::vector<Step> steps;                            // in the order of the backward pass
};

// `scored` has the tensor that each output's loss reads. Unless told, that is the output.
GradientPlan plan_gradients(const Graph& graph, std::size_t most_samples,
                            std::span<const TensorId> scored = {});

}  // namespace stoker::trainer
