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
  Network(Backend& backend, const Graph& graph, std::size_t most_samples);

  // Graph::weight_floats each. The gradient of a frozen weight stays zero.
  float* weights() { return weights_.get(); }
  const float* weight_gradients() const { return weight_gradients_.get(); }

  // `inputs` are read where they lie, here and by backward().
  void forward(std::span<const float* const> inputs, std::size_t samples);
  const float* output(std::size_t index) const;

  // To be filled before backward(). Null for an output that no trainable weight affects.
  float* output_gradient(std::size_t index) const;
  void backward();

 private:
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
  std::vector<const float*> values_;  // by tensor
  std::vector<float*> gradients_;     // by tensor
  // By batch size, of which a job has at most four: full and last, for training and validation.
  std::map<std::size_t, std::vector<std::unique_ptr<Operation>>> operations_;
  std::size_t samples_ = 0;
};

}  // namespace stoker::trainer
