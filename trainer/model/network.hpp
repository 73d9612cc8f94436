#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "trainer/model/gradient_plan.hpp"
#include "trainer/model/graph.hpp"

namespace stoker::trainer {

// A graph on a device, with its weights and all the memory that a step takes. The pointers are
// addresses on that device. The graph and the back end outlive it.
class Network {
 public:
  // `scored` is as for plan_gradients().
  Network(Backend& backend, const Graph& graph, std::size_t most_samples,
          std::span<const TensorId> scored = {});

  float* weights() { return weights_.get(); }                    // Graph::weight_floats
  float* weight_gradients() { return weight_gradients_.get(); }  // Graph::trainable_floats

  // Makes all that batches of this size need, or else the first of them does.
  void prepare(std::size_t samples);
  void prepare_backward(std::size_t samples);

  // `inputs` are read where they lie, here and by backward(), which only follows `training`.
  void forward(std::span<const float* const> inputs, std::size_t samples,
               std::optional<TrainingStep> training = std::nullopt);
  const float* output(std::size_t index) const;
  const float* values(TensorId id) const { return values_[id]; }

  // Of what its loss reads, to be filled before backward(). Null for an output that no trainable
  // weight affects.
  float* output_gradient(std::size_t index) const;
  void backward();

 private:
  struct Scratch {
    std::size_t floats = 0;
    DeviceArray array{nullptr, nullptr};
  };

  Call forward_call(const Node& node) const;
  float* destination(const std::optional<Contribution>& contribution) const;
  void add_spares(const std::vector<std::optional<Contribution>>& contributions);

  Backend& backend_;
  const Graph& graph_;
  std::size_t most_samples_;
  GradientPlan plan_;
  DeviceArray weights_;
  DeviceArray weight_gradients_;
  std::vector<DeviceArray> gradient_buffers_;
  std::map<TensorId, DeviceArray> node_outputs_;
  std::map<TensorId, Scratch> scratches_;  // by the node's output
  std::vector<const float*> values_;       // by tensor
  std::vector<float*> changeable_;         // by tensor, for the weights
  std::vector<float*> gradients_;          // by tensor
  // By batch size, of which a job has few: each stream's full and last batch.
  std::map<std::size_t, std::vector<std::unique_ptr<Operation>>> operations_;
  std::size_t samples_ = 0;
  std::optional<TrainingStep> training_;
};

}  // namespace stoker::trainer
