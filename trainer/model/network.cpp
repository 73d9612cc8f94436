#include "trainer/model/network.hpp"

#include "common/error.hpp"

namespace stoker::trainer {

Network::Network(Backend& backend, const Graph& graph, std::size_t most_samples,
                 std::span<const TensorId> scored)
    : backend_(backend),
      graph_(graph),
      most_samples_(most_samples),
      plan_(plan_gradients(graph, most_samples, scored)),
      weights_(backend.allocate(graph.weight_floats)),
      weight_gradients_(backend.allocate(graph.trainable_floats)),
      values_(graph.tensors.size()),
      changeable_(graph.tensors.size()),
      gradients_(graph.tensors.size()) {
  for (const std::size_t floats : plan_.buffer_floats) {
    gradient_buffers_.push_back(backend.allocate(floats));
  }
  for (const Weight& weight : graph.weights) {
    values_[weight.id] = changeable_[weight.id] = weights_.get() + weight.offset;
    if (weight.trainable) gradients_[weight.id] = weight_gradients_.get() + weight.offset;
  }
  for (const Node& node : graph.nodes) {
    DeviceArray output = backend.allocate(graph.tensors[node.output].size * most_samples);
    values_[node.output] = output.get();
    node_outputs_.emplace(node.output, std::move(output));
    if (const auto buffer = plan_.buffer_of[node.output]) {
      gradients_[node.output] = gradient_buffers_[*buffer].get();
    }
  }
}

void Network::prepare(std::size_t samples) {
  require(samples > 0 && samples <= most_samples_, "a batch fits the network's buffers");
  auto& operations = operations_[samples];
  while (operations.size() < graph_.nodes.size()) {
    const Node& node = graph_.nodes[operations.size()];
    auto operation = node.make_operation(backend_, samples);
    Scratch& scratch = scratches_[node.output];
    if (const std::size_t floats = operation->scratch_floats(); floats > scratch.floats) {
      scratch = {floats, backend_.allocate(floats)};
    }
    operations.push_back(std::move(operation));
  }
}

void Network::prepare_backward(std::size_t samples) {
  prepare(samples);
  for (const GradientPlan::Step& step : plan_.steps) {
    operations_.at(samples)[step.node]->prepare_backward(step.wanted());
  }
}

void Network::forward(std::span<const float* const> inputs, std::size_t samples,
                      std::optional<TrainingStep> training) {
  require(inputs.size() == graph_.inputs.size(), "each of a network's inputs is given");
  prepare(samples);
  samples_ = samples;
  training_ = training;
  for (std::size_t i = 0; i < inputs.size(); ++i) values_[graph_.inputs[i].tensor.id] = inputs[i];
  const auto& operations = operations_.at(samples);
  for (std::size_t i = 0; i < operations.size(); ++i) {
    operations[i]->forward(forward_call(graph_.nodes[i]));
  }
}

const float* Network::output(std::size_t index) const {
  return values_[graph_.outputs[index].tensor.id];
}

float* Network::output_gradient(std::size_t index) const {
  return destination(plan_.outputs[index]);
}

void Network::backward() {
  require(training_.has_value(), "a backward pass follows a training pass");
  const auto& operations = operations_.at(samples_);
  add_spares(plan_.outputs);
  for (const GradientPlan::Step& step : plan_.steps) {
    const Node& node = graph_.nodes[step.node];
    Call call = forward_call(node);
    call.output_gradient = gradients_[node.output];
    for (const auto& input : step.inputs) call.input_gradients.push_back(destination(input));
    operations[step.node]->backward(call);
    add_spares(step.inputs);
  }
}

Call Network::forward_call(const Node& node) const {
  Call call;
  for (const TensorId input : node.inputs) call.inputs.push_back(values_[input]);
  for (const TensorId weight : node.updated) call.updated.push_back(changeable_[weight]);
  call.training = training_;
  call.output = node_outputs_.at(node.output).get();
  call.scratch = scratches_.at(node.output).array.get();
  return call;
}

float* Network::destination(const std::optional<Contribution>& contribution) const {
  if (!contribution) return nullptr;
  const auto spare = contribution->spare_buffer;
  return spare ? gradient_buffers_[*spare].get() : gradients_[contribution->tensor];
}

void Network::add_spares(const std::vector<std::optional<Contribution>>& contributions) {
  for (const auto& contribution : contributions) {
    if (!contribution || !contribution->spare_buffer) continue;
    const Tensor& tensor = graph_.tensors[contribution->tensor];
    backend_.run(AddTo{tensor.size * (tensor.is_weight ? 1 : samples_), destination(contribution),
                       gradients_[contribution->tensor]});
  }
}

}  // namespace stoker::trainer
