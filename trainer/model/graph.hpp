// A model as the trainer runs it: operations over numbered tensors. It knows no Keras and no
// device.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/spec/dtype.hpp"
#include "trainer/model/initializer.hpp"
#include "trainer/model/operation.hpp"

namespace stoker::trainer {

using TensorId = std::size_t;

// What a sigmoid, or a softmax over rows of so many classes, was taken of.
struct Logits {
  TensorId id;
  std::optional<std::size_t> classes;
};

struct Tensor {
  std::size_t size;  // floats in a sample, or in all of a weight
  bool is_weight;
  bool needs_gradient;  // it is, or depends on, a weight that learns
  std::optional<Logits> logits;
};

// A tensor seen with the shape of one sample. Flattening changes only the view.
struct TensorView {
  TensorId id;
  Shape shape;
};

// All weights lie in one array, the trainable ones first, so the optimizer is one kernel and a
// checkpoint one copy.
struct Weight {
  TensorId id;
  Shape shape;
  std::size_t offset;  // in floats
  std::string path;    // in Keras's weight file, such as "layers/dense_1/vars/0"
  Initializer initializer;
  bool trainable;
  Regularizer regularizer;

  template <typename Floats>
  auto part_of(Floats& all) const {
    return std::span(all).subspan(offset, element_count(shape));
  }
};

struct Node {
  OperationFactory make_operation;
  std::vector<TensorId> inputs;
  TensorId output;
  std::vector<TensorId> updated;  // see Call
  std::size_t kept_floats = 0;    // about what it keeps of each sample for its backward pass
  std::string layer;              // for messages
};

// An input or output of the model.
struct Port {
  std::string name;
  TensorView tensor;
};

struct Graph {
  std::vector<Tensor> tensors;
  std::vector<Node> nodes;  // each after those that it reads
  std::vector<Weight> weights;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::size_t weight_floats = 0;  // with the gaps that align each weight
  std::size_t trainable_floats = 0;
  std::uint64_t dropouts = 0;

  TensorView add_input(const std::string& name, const Shape& shape);
  TensorId add_weight(const std::string& path, const Shape& shape, const Initializer& initializer,
                      bool trainable, Regularizer regularizer = {});
  TensorView add_node(OperationFactory make_operation, std::vector<TensorId> reads,
                      const Shape& shape, std::vector<TensorId> updated = {});

  std::uint64_t parameter_count() const;
  std::vector<float> initial_weights(std::uint64_t seed) const;
};

}  // namespace stoker::trainer
