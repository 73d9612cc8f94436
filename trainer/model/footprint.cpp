#include "trainer/model/footprint.hpp"

#include "trainer/model/gradient_plan.hpp"

namespace stoker::trainer {

Footprint footprint_of(const Graph& graph, const OptimizerSettings& optimizer,
                       std::size_t most_samples) {
  // The state, libhdf5's image of it, that file's bytes, and the archive around them.
  constexpr std::size_t kCopiesWhileSaving = 4;
  const std::size_t slots = optimizer.slots().size();
  std::size_t sample_floats = 0;
  for (const Node& node : graph.nodes) {
    sample_floats += graph.tensors[node.output].size + node.kept_floats;
  }
  // In double, where no batch overflows.
  double floats = static_cast<double>(sample_floats) * static_cast<double>(most_samples) +
                  static_cast<double>(graph.weight_floats + (1 + slots) * graph.trainable_floats);
  for (const std::size_t buffer : plan_gradients(graph, most_samples).buffer_floats) {
    floats += static_cast<double>(buffer);
  }
  return {
      static_cast<std::uint64_t>(std::min(floats * sizeof(float), 0x1p62)),
      kCopiesWhileSaving * (graph.weight_floats + slots * graph.trainable_floats) * sizeof(float)};
}

}  // namespace stoker::trainer
