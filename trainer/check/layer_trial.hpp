#pragma once

#include <string>
#include <vector>

#include "trainer/check/trial.hpp"
#include "trainer/model/graph.hpp"

namespace stoker::trainer {

// One node's passes over a few samples.
//
// Libraries choose their algorithms by the size of the batch. So a device can run the node at the
// job's size, on those samples repeated, and must still come to what the CPU does with the few.
class LayerTrial {
 public:
  // `wanted` says which inputs' gradients a training step needs, if any.
  LayerTrial(const Graph& graph, const Node& node, std::size_t samples, bool learn,
             std::vector<bool> wanted);

  // True for the nodes that a library may serve, all of which have weights.
  static bool depends_on_batch_size(const Graph& graph, const Node& node);
  // The few samples that can stand for a batch of so many.
  static std::size_t samples_for(const Graph& graph, const Node& node, std::size_t batch);

  // The CPU goes first, with a batch of just the few.
  Outcomes run(Backend& backend, std::size_t batch);

  std::string name() const;  // once it has run

 private:
  void run_backward(Backend& backend, Operation& operation, Call& call, std::size_t batch,
                    Outcomes& outcomes);
  std::vector<float> operand(TensorId id) const;
  std::vector<float> both_ends(Backend& backend, const float* array, TensorId id,
                               std::size_t batch) const;
  Outcome stray_copies(Backend& backend, const float* array, std::size_t batch,
                       const Outcome& ends) const;
  void scale_by_copies(std::span<float> values, std::size_t batch, float power) const;

  const Graph& graph_;
  const Node& node_;
  std::size_t samples_;
  bool learn_;
  std::vector<bool> wanted_;
  float tolerance_;
  std::vector<std::vector<float>> inputs_;
  std::vector<float> output_;  // the CPU's
  std::string operation_name_;
};

}  // namespace stoker::trainer
