#include "trainer/model/gradient_plan.hpp"

#include <algorithm>

namespace stoker::trainer {
namespace {

class Planner {
 public:
  Planner(const Graph& graph, std::size_t most_samples)
      : graph_(graph), most_samples_(most_samples), started_(graph.tensors.size()) {
    plan_.buffer_of.resize(graph.tensors.size());
  }

  GradientPlan plan(std::span<const TensorId> scored) {
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      plan_.outputs.push_back(contribute(scored.empty() ? graph_.outputs[i].tensor.id : scored[i]));
    }
    release_spares(plan_.outputs);
    for (std::size_t node = graph_.nodes.size(); node-- > 0;) {
      const TensorId output = graph_.nodes[node].output;
      if (!started_[output]) continue;
      GradientPlan::Step step{node, {}};
      for (const TensorId input : graph_.nodes[node].inputs)
        step.inputs.push_back(contribute(input));
      release_spares(step.inputs);
      free_.push_back(*plan_.buffer_of[output]);
      plan_.steps.push_back(std::move(step));
    }
    return plan_;
  }

 private:
  std::optional<Contribution> contribute(TensorId id) {
    const Tensor& tensor = graph_.tensors[id];
    if (!tensor.needs_gradient) return std::nullopt;
    const std::size_t floats = tensor.size * (tensor.is_weight ? 1 : most_samples_);
    if (started_[id]) return Contribution{id, take_buffer(floats)};
    started_[id] = true;
    if (!tensor.is_weight) plan_.buffer_of[id] = take_buffer(floats);
    return Contribution{id, std::nullopt};
  }

  // The smallest free buffer that is large enough, or a new one.
  std::size_t take_buffer(std::size_t floats) {
    const auto size_of = [&](std::size_t buffer) { return plan_.buffer_floats[buffer]; };
    std::ranges::sort(free_, {}, size_of);
    const auto found = std::ranges::lower_bound(free_, floats, {}, size_of);
    if (found == free_.end()) {
      plan_.buffer_floats.push_back(floats);
      return plan_.buffer_floats.size() - 1;
    }
    const std::size_t buffer = *found;
    free_.erase(found);
    return buffer;
  }

  void release_spares(const std::vector<std::optional<Contribution>>& contributions) {
    for (const auto& contribution : contributions) {
      if (contribution && contribution->spare_buffer) free_.push_back(*contribution->spare_buffer);
    }
  }

  const Graph& graph_;
  std::size_t most_samples_;
  GradientPlan plan_;
  std::vector<bool> started_;
  std::vector<std::size_t> free_;
};

}  // namespace

std::vector<bool> GradientPlan::Step::wanted() const {
  std::vector<bool> flags;
  flags.reserve(inputs.size());
  for (const auto& input : inputs) flags.push_back(input.has_value());
  return flags;
}

GradientPlan plan_gradients(const Graph& graph, std::size_t most_samples,
                            std::span<const TensorId> scored) {
  return Planner(graph, most_samples).plan(scored);
}

}  // namespace stoker::trainer
