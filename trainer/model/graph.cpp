#include "trainer/model/graph.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker::trainer {
namespace {

// Times any batch size, this can't overflow.
constexpr std::uint64_t kLargestTensor = (std::uint64_t{1} << 31) - 1;

std::size_t checked_size(const Shape& shape) {
  if (element_count(shape) > kLargestTensor) {
    throw SpecError(fmt::format("an array of shape {} has more than {} values. Shrink the model.",
                                format_shape(shape), format_count(kLargestTensor)));
  }
  return element_count(shape);
}

}  // namespace

TensorView Graph::add_input(const std::string& name, const Shape& shape) {
  tensors.push_back({checked_size(shape), false, false});
  inputs.push_back({name, {tensors.size() - 1, shape}});
  return inputs.back().tensor;
}

TensorId Graph::add_weight(const std::string& path, const Shape& shape,
                           const Initializer& initializer, bool trainable,
                           Regularizer regularizer) {
  tensors.push_back({checked_size(shape), true, trainable});
  const std::size_t floats = aligned_floats(tensors.back().size);
  const std::size_t offset = trainable ? trainable_floats : weight_floats;
  for (Weight& other : weights) {
    if (other.offset >= offset) other.offset += floats;
  }
  weights.push_back({tensors.size() - 1, shape, offset, path, initializer, trainable, regularizer});
  weight_floats += floats;
  if (trainable) trainable_floats += floats;
  return weights.back().id;
}

TensorView Graph::add_node(OperationFactory make_operation, std::vector<TensorId> reads,
                           const Shape& shape, std::vector<TensorId> updated) {
  const bool needs_gradient =
      std::ranges::any_of(reads, [&](TensorId id) { return tensors[id].needs_gradient; });
  tensors.push_back({checked_size(shape), false, needs_gradient});
  nodes.push_back(
      {std::move(make_operation), std::move(reads), tensors.size() - 1, std::move(updated)});
  return {nodes.back().output, shape};
}

std::uint64_t Graph::parameter_count() const {
  std::uint64_t count = 0;
  for (const Weight& weight : weights) count += element_count(weight.shape);
  return count;
}

std::vector<float> Graph::initial_weights(std::uint64_t seed) const {
  std::vector<float> values(weight_floats);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    initialize(weights[i].initializer, weights[i].shape, seed, i, weights[i].part_of(values));
  }
  return values;
}

}  // namespace stoker::trainer
