#include "trainer/ops/gradients.hpp"

#include <algorithm>
#include <map>

#include "trainer/ops/gradient_rules.hpp"
#include "trainer/ops/map.hpp"
#include "trainer/ops/views.hpp"

namespace stoker::trainer::ops {
namespace {

// The first and the last place of a piece along each axis.
using Bounds = std::vector<std::pair<std::int64_t, std::int64_t>>;

Bounds bounds_of(const Piece& piece) {
  Bounds bounds;
  for (const auto& [start, step] : piece.box) {
    const auto steps = static_cast<std::int64_t>(piece.tensor.shape()[bounds.size()] - 1);
    bounds.emplace_back(std::minmax({start, start + step * steps}));
  }
  return bounds;
}

// Pieces of which no two meet.
class PieceSheet {
 public:
  // False if it may meet one of them.
  bool take(const Piece& piece, const Bounds& bounds) {
    const auto overlap = [](const auto& one, const auto& other) {
      return one.first <= other.second && other.first <= one.second;
    };
    if (pieces_.empty()) {
      hull_ = bounds;
    } else if (std::ranges::equal(hull_, bounds, overlap)) {
      return false;
    }
    for (std::size_t axis = 0; axis < bounds.size(); ++axis) {
      hull_[axis] = {std::min(hull_[axis].first, bounds[axis].first),
                     std::max(hull_[axis].second, bounds[axis].second)};
    }
    pieces_.push_back(piece);
    return true;
  }

  const std::vector<Piece>& pieces() const { return pieces_; }

 private:
  std::vector<Piece> pieces_;
  Bounds hull_;
};

// The gradients of a tensor's slices, such as a sequence's steps, are put side by side. To pad each
// and add them up would take the square of the time. Those of one slice are added as they come.
class GradientSum {
 public:
  void add(Tensor term) {
    const Assemble* parts = term.node().as<Assemble>();
    if (parts == nullptr || parts->boxes.size() > 1) {
      total_ = total_ ? *total_ + term : term;
      return;
    }
    const Piece piece{term.input(0), parts->boxes.front()};
    std::vector<std::int64_t> steps;
    steps.reserve(piece.box.size());
    for (const Stride& stride : piece.box) steps.push_back(stride.step);
    const auto [place, is_new] = pieces_.try_emplace({bounds_of(piece), steps}, piece);
    if (!is_new) place->second.tensor = place->second.tensor + piece.tensor;
  }

  Tensor total(const Shape& shape) {
    std::vector<PieceSheet> sheets;
    for (const auto& [where, piece] : pieces_) {
      std::size_t sheet = 0;
      while (sheet < sheets.size() && !sheets[sheet].take(piece, where.first)) ++sheet;
      if (sheet == sheets.size()) sheets.emplace_back().take(piece, where.first);
    }
    for (const PieceSheet& sheet : sheets) {
      const Tensor whole = assemble(shape, sheet.pieces());
      total_ = total_ ? *total_ + whole : whole;
    }
    return *total_;
  }

 private:
  std::optional<Tensor> total_;
  std::map<std::pair<Bounds, std::vector<std::int64_t>>, Piece> pieces_;  // with their steps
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
