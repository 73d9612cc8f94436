#include "trainer/model/batch_mixing.hpp"

#include <algorithm>

namespace stoker::trainer {
namespace {

// How often the batch's size is a factor of the node's.
int batch_axes_of(const Node& node, std::uint64_t samples) {
  int axes = 0;
  for (std::uint64_t size = element_count(node.shape); size % samples == 0; size /= samples) ++axes;
  return axes;
}

bool reverses_batch(const Node& node, std::uint64_t samples) {
  const Slice* slice = node.as<Slice>();
  for (std::size_t axis = 0; slice != nullptr && axis < node.shape.size(); ++axis) {
    if (node.shape[axis] == samples && slice->box[axis].step < 0) return true;
  }
  return false;
}

// A prime count of samples stays a factor of each tensor's size, whatever is done to its axes,
// until samples are joined, cut off or paired.
std::optional<std::string> find_mixing_of(const Network& network, std::uint64_t samples) {
  Graph graph;
  Trace trace(graph, network.parameters, false);
  std::vector<Tensor> inputs;
  inputs.reserve(network.inputs.size());
  for (const Port& port : network.inputs)
    inputs.push_back(graph.leaf({inputs.size()}, port.element, with_batch(samples, port.shape)));
  const std::vector<Value> outputs = network.forward(trace, inputs);
  std::vector<bool> is_used(graph.nodes().size());
  for (const Value& output : outputs) is_used[output.tensor.id] = true;
  for (std::size_t id = is_used.size(); id-- > 0;) {
    if (!is_used[id]) continue;
    const Node& node = graph.nodes()[id];
    const int axes = batch_axes_of(node, samples);
    bool mixes = axes > 1 || reverses_batch(node, samples);
    for (const TensorId input : node.inputs) {
      is_used[input] = true;
      mixes |= axes == 0 && batch_axes_of(graph.nodes()[input], samples) > 0;
    }
    if (mixes) return graph.scopes()[node.scope].name;
  }
  return std::nullopt;
}

}  // namespace

// One of the primes may be among the model's own numbers.
std::optional<std::string> find_batch_mixing(const Network& network) {
  return find_mixing_of(network, 211) ? find_mixing_of(network, 223) : std::nullopt;
}

}  // namespace stoker::trainer
