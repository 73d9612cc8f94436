#include "trainer/model/network.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/text.hpp"
#include "trainer/model/step_arrays.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {

Tensor Trace::weight(const Weight& weight) {
  const Tensor leaf = leaf_of(weight);
  if (leaf.shape() != weight.shape) {
    ops::refuse(
        graph_,
        fmt::format("is shared by inputs that need weights of {} and of {}. Use two layers.",
                    format_shape(leaf.shape()), format_shape(weight.shape)));
  }
  const auto updated = updates_.find(weight.path);
  return updated != updates_.end() ? updated->second : leaf;
}

Tensor Trace::leaf_of(const Weight& weight) {
  if (const auto known = leaves_.find(weight.path); known != leaves_.end()) return known->second;
  std::vector<Weight>& all = parameters_.weights;
  const auto place = std::ranges::find(all, weight.path, &Weight::path) - all.begin();
  if (place == std::ssize(all)) parameters_.add(weight);
  return leaves_[weight.path] = graph_.leaf(word_of(kWeightArray, all[place].offset),
                                            Element::kFloat32, all[place].shape);
}

void Trace::update(const std::string& path, Tensor value) {
  updates_[path] =
      ops::stop_gradient(ops::reshape(ops::as_float32(value), leaves_.at(path).shape()));
}

void Trace::store_updates() {
  for (const auto& [path, value] : updates_)
    graph_.store(value, leaves_.at(path).node().as<Leaf>()->slot);
}

ops::RandomKey Trace::random_key(std::optional<std::uint64_t> seed) {
  const std::size_t word = kFirstKeyWord + 2 * seeds_.size();
  seeds_.push_back(seed);
  return {graph_.leaf(word_of(kMessageArray, word), Element::kInt32, {}),
          graph_.leaf(word_of(kMessageArray, word + 1), Element::kInt32, {})};
}

Tensor penalty_of(const Regularizer& regularizer, Tensor x) {
  x = ops::as_float32(x);
  Tensor penalty = ops::fill(*x.graph, {}, 0);
  if (regularizer.l1 != 0) penalty = penalty + regularizer.l1 * ops::total(ops::abs(x));
  if (regularizer.l2 != 0) penalty = penalty + regularizer.l2 * ops::total(ops::square(x));
  return penalty;
}

}  // namespace stoker::trainer
