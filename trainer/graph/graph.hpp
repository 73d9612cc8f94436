// A computation over typed tensors of fixed shapes. It knows no Keras and no device.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "trainer/graph/operation.hpp"

namespace stoker::trainer {

using TensorId = std::uint32_t;

// An operation and the tensor that it gives.
struct Node {
  Operation operation;
  std::vector<TensorId> inputs;
  Element element;  // how it is stored, if it is. In registers it keeps all of a float's digits.
  Shape shape;
  std::uint32_t scope;

  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&operation);
  }
};

// What a run of nodes is part of.
struct Scope {
  std::string name;                      // for messages, such as `the layer "conv" (Conv2D)`
  Element products = Element::kFloat32;  // what matrix products and convolutions take and give
};

struct Store {
  TensorId tensor;
  Slot slot;
};

// One rank's part of a batch that several have between them. The default is a whole batch.
struct BatchShare {
  // 0 if the batch is too short to have one for this rank, which then runs a repeat to no effect.
  std::size_t own_samples = 0;
  std::size_t all_samples = 0;

  bool is_shared() const { return all_samples > 0; }
  double weight() const {
    return is_shared() ? static_cast<double>(own_samples) / static_cast<double>(all_samples) : 1;
  }
  auto operator<=>(const BatchShare&) const = default;
};

class Graph;

// A handle, which lasts as long as its graph. The arithmetic is in ops/.
struct Tensor {
  Graph* graph = nullptr;
  TensorId id = 0;

  const Node& node() const;
  const Shape& shape() const { return node().shape; }
  Element element() const { return node().element; }
  std::size_t rank() const { return shape().size(); }
  std::uint64_t size() const { return element_count(shape()); }
  Tensor input(std::size_t index) const { return {graph, node().inputs.at(index)}; }
};

class Graph {
 public:
  explicit Graph(BatchShare share = {}) : share_(share) {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  // Refuses a tensor, or a count of them, that no machine could hold.
  Tensor add(Operation operation, const std::vector<Tensor>& inputs, Element element, Shape shape);

  // Two leaves, or a leaf and a store, have one slot and size or don't overlap.
  Tensor leaf(Slot slot, Element element, Shape shape) {
    return add(Leaf{slot}, {}, element, std::move(shape));
  }
  // Every leaf has the value from before the stores. Only what is stored gets computed.
  void store(Tensor tensor, Slot slot) { stores_.push_back({tensor.id, slot}); }

  // For the nodes that follow.
  void enter(Scope scope);
  void enter_that_of(Tensor tensor) { scope_ = tensor.node().scope; }
  const Scope& scope() const { return scopes_[scope_]; }

  const BatchShare& share() const { return share_; }
  const std::deque<Node>& nodes() const { return nodes_; }  // each after those that it reads
  const std::vector<Store>& stores() const { return stores_; }
  const std::vector<Scope>& scopes() const { return scopes_; }

 private:
  BatchShare share_;
  std::deque<Node> nodes_;
  std::vector<Store> stores_;
  std::vector<Scope> scopes_{{"the step"}};
  std::uint32_t scope_ = 0;
};

inline const Node& Tensor::node() const {
  return graph->nodes()[id];
}

}  // namespace stoker::trainer
