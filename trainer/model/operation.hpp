#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "trainer/device/backend.hpp"

namespace stoker::trainer {

// All that a training step's random draws depend on.
struct TrainingStep {
  std::uint64_t seed;
  std::uint64_t number;
};

// The arrays of one node of a graph, on the device. Weights are inputs like any other.
struct Call {
  std::vector<const float*> inputs;
  std::vector<float*> updated;           // weights that training changes, but by no gradient
  std::optional<TrainingStep> training;  // else it is inference
  float* output = nullptr;
  std::vector<float*> input_gradients;  // to be overwritten; null where none is needed
  float* output_gradient = nullptr;     // the operation may spoil it
  float* scratch = nullptr;             // keeps its values from forward() to backward()
};

// One node's arithmetic, for one back end and one batch size.
class Operation {
 public:
  virtual ~Operation() = default;
  virtual std::string_view name() const = 0;  // for messages
  // True if a gradient jumps where a value that it works out for itself crosses zero, so that two
  // back ends' rounding can change it by much.
  virtual bool has_inner_corners() const { return false; }
  // For large arrays, since a node's operations for all batch sizes share it.
  virtual std::size_t scratch_floats() const { return 0; }
  // Makes what the gradients of the `wanted` inputs need, so that backward() allocates nothing.
  virtual void prepare_backward(const std::vector<bool>& /*wanted*/) {}
  virtual void forward(const Call& call) = 0;
  // Follows a training forward(), and only if some input needs its gradient.
  virtual void backward(const Call& call) = 0;
};

using OperationFactory = std::function<std::unique_ptr<Operation>(Backend&, std::size_t samples)>;

}  // namespace stoker::trainer
