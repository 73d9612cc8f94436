// A model's weights. All lie in one array, the trainable ones first, so the optimizer is one kernel
// and a checkpoint one copy.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "trainer/model/initializer.hpp"

namespace stoker::trainer {

struct Regularizer {
  float l1 = 0;
  float l2 = 0;

  bool is_active() const { return l1 != 0 || l2 != 0; }
};

// What a weight is brought back to after each update.
struct Constraint {
  enum class Kind : std::uint8_t { kNonNegative, kUnitNorm, kNormWithin };

  Kind kind;
  std::vector<std::size_t> axes;  // of the norm
  double least = 0;
  double most = 0;
  double rate = 1;  // how far towards the bounds it moves
};

struct Weight {
  std::string path;  // in Keras's weight file, such as "layers/dense_1/vars/0"
  Shape shape;
  Initializer initializer;
  bool trainable = true;
  Regularizer regularizer;
  std::optional<Constraint> constraint;
  std::size_t offset = 0;  // in floats

  template <typename Floats>
  auto part_of(Floats& all) const {
    return std::span(all).subspan(offset, element_count(shape));
  }
};

struct Parameters {
  std::vector<Weight> weights;
  std::size_t weight_floats = 0;  // with the gaps that align each weight
  std::size_t trainable_floats = 0;

  // Gives it its offset, and moves the frozen ones aside.
  void add(Weight weight);

  std::uint64_t count() const;
  std::vector<float> initial_weights(std::uint64_t seed) const;
};

// Refuses one of 2^31 values or more.
void require_modest(const Shape& shape);

}  // namespace stoker::trainer
