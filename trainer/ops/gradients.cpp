#include "trainer/ops/gradients.hpp"

#include <algorithm>
#include <map>

#include "trainer/ops/gradient_rules.hpp"
#include "trainer/ops/map.hpp"
#include "trainer/ops/views.hpp"

namespace stoker::trainer::ops {
namespace {

// False only where they surely don't.
bool may_meet(const Piece& first, const Piece& second) {
  const auto span_of = [](const Piece& piece, std::size_t axis) {
    const Stride& stride = piece.box[axis];
    const auto steps = static_cast<std::int64_t>(piece.tensor.shape()[axis] - 1);
    const std::int64_t last = stride.start + stride.step * steps;
    return std::pair(std::min(stride.start, last), std::max(stride.start, last));
  };
  for (std::size_t axis = 0; axis < first.box.size(); ++axis) {
    const auto [low, high] = span_of(first, axis);
    const auto [other_low, other_high] = span_of(second, axis);
    if (high < other_low || other_high < low) return false;
  }
  return true;
}

// The gradients of a tensor's slices, such as a sequence's steps, are put side by side. To pad each
// and add them up would take the square of the time.
class GradientSum {
 public:
  void add(Tensor term) {
    const Assemble* parts = term.node().as<Assemble>();
    if (parts == nullptr || parts->boxes.size() > 1) {
      total_ = total_ ? *total_ + term : term;
      return;
    }
    const Piece piece{term.input(0), parts->boxes.front()};
    for (std::vector<Piece>& layer : layers_) {
      if (std::ranges::none_of(layer, [&](const Piece& other) { return may_meet(piece, other); })) {
        return layer.push_back(piece);
      }
    }
    layers_.push_back({piece});
  }

  Tensor total(const Shape& shape) {
    for (const std::vector<Piece>& layer : layers_) {
      const Tensor whole = assemble(shape, layer);
      total_ = total_ ? *total_ + whole : whole;
    }
    return *total_;
  }

 private:
  std::optional<Tensor> total_;
  std::vector<std::vector<Piece>> layers_;
};

}  // namespace

std::vector<Tensor> gradients(Tensor loss, std::span<const Tensor> leaves) {
  Graph& graph = *loss.graph;
  std::vector<bool> depends(graph.nodes().size());
  for (const Tensor& leaf : leaves) depends[leaf.id] = true;
  for (TensorId id = 0; id <= loss.id; ++id) {
    const Node& node = graph.nodes()[id];
    if (node.inputs.empty() || is_integer(node.element) || node.as<StopGradient>()) continue;
    depends[id] = std::ranges::any_of(node.inputs, [&](TensorId input) { return depends[input]; });
  }

  std::map<TensorId, GradientSum> sums;
  std::map<TensorId, Tensor> found;
  sums[loss.id].add(fill(graph, loss.shape(), 1));
  while (!sums.empty()) {
    auto last = sums.extract(std::prev(sums.end()));
    const Tensor output{&graph, last.key()};
    const Node& node = output.node();
    graph.enter_that_of(output);
    Pull pull{output, last.mapped().total(node.shape)};
    if (node.as<Leaf>()) found[output.id] = as_float32(pull.gradient);
    for (const TensorId input : node.inputs) pull.wanted.push_back(depends[input]);
    const Pulls pulls = std::visit(
        [&](const auto& operation) -> Pulls {
          if constexpr (requires { pull_back(operation, pull); }) return pull_back(operation, pull);
          return {};
        },
        node.operation);
    for (std::size_t i = 0; i < pulls.size() && i < node.inputs.size(); ++i) {
      if (!pulls[i] || !pull.wanted[i]) continue;
      require(pulls[i]->shape() == output.input(i).shape(), "a gradient has its tensor's shape");
      sums[node.inputs[i]].add(*pulls[i]);
    }
  }

  std::vector<Tensor> result;
  for (const Tensor& leaf : leaves) {
    result.push_back(found.contains(leaf.id) ? found[leaf.id] : fill(graph, leaf.shape(), 0));
  }
  return result;
}

}  // namespace stoker::trainer::ops
