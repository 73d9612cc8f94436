// A model as the trainer runs it. It knows no Keras and no device.
#pragma once

#include <functional>
#include <map>
#include <span>

#include "trainer/model/parameters.hpp"
#include "trainer/ops/map.hpp"

namespace stoker::trainer {

// A tensor whose first axis is the batch.
struct Value {
  Tensor tensor;
  std::optional<Tensor> mask;     // 1 or 0 along its first axes, where Keras would attach one
  DType dtype = DType::kFloat32;  // Keras's. Its bools and all its integers are int32 here.
};

// The ids that a layer reads, which a step makes sure of.
struct IndexUse {
  Tensor ids;
  std::uint64_t end;
  std::string layer;
  bool are_magnitudes = false;  // of integers that it computes with, and no ids
};

// One pass of a model over one batch, as it is written into a graph.
class Trace {
 public:
  Trace(Graph& graph, Parameters known, bool is_training)
      : graph_(graph), parameters_(std::move(known)), is_training_(is_training) {}

  Graph& graph() const { return graph_; }
  bool is_training() const { return is_training_; }

  // Its latest value. One with a new path is added, which makes the offsets of this trace stale.
  Tensor weight(const Weight& weight);
  // For a weight that training changes, but by no gradient.
  void update(const std::string& path, Tensor value);
  // Other in each call and each step. `seed` is the layer's own, in place of the job's.
  ops::RandomKey random_key(std::optional<std::uint64_t> seed);
  // A scalar, to add to the loss.
  void penalize(Tensor penalty) { penalties_.push_back(penalty); }
  // Has the step refuse a batch unless each is a whole number from 0 to `end` - 1.
  void require_indices(Tensor ids, std::uint64_t end) {
    index_uses_.push_back({ids, end, graph_.scope().name});
  }
  // Likewise unless float32 holds each of these integers, and those next to it.
  void require_exact(Tensor integers) {
    index_uses_.push_back({ops::abs(integers), 1 << 24, graph_.scope().name, true});
  }

  const Parameters& parameters() const { return parameters_; }
  Tensor leaf_of(const Weight& weight);
  void store_updates();
  const std::vector<std::optional<std::uint64_t>>& seeds() const { return seeds_; }
  const std::vector<Tensor>& penalties() const { return penalties_; }
  const std::vector<IndexUse>& index_uses() const { return index_uses_; }

 private:
  Graph& graph_;
  Parameters parameters_;
  bool is_training_;
  std::map<std::string, Tensor> leaves_;  // by path
  std::map<std::string, Tensor> updates_;
  std::vector<std::optional<std::uint64_t>> seeds_;
  std::vector<Tensor> penalties_;
  std::vector<IndexUse> index_uses_;
};

// An input or output of the model.
struct Port {
  std::string name;
  Shape shape;                          // of a sample
  Element element = Element::kFloat32;  // or for an input, int32
};

struct Network {
  Parameters parameters;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  // It is traced anew for each size of batch, and for training and inference.
  std::function<std::vector<Value>(Trace&, std::span<const Tensor> inputs)> forward;
};

// l1 |x| + l2 x², added up.
Tensor penalty_of(const Regularizer& regularizer, Tensor x);

inline Shape with_batch(std::uint64_t samples, Shape shape) {
  shape.insert(shape.begin(), samples);
  return shape;
}

inline Shape sample_shape(Tensor x) {
  return {x.shape().begin() + (x.rank() > 0 ? 1 : 0), x.shape().end()};
}

}  // namespace stoker::trainer
