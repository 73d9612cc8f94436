#include "trainer/model/parameters.hpp"

#include <fmt/format.h>

#include "common/error.hpp"
#include "common/text.hpp"
#include "trainer/graph/memory_plan.hpp"

namespace stoker::trainer {

void require_modest(const Shape& shape) {
  constexpr std::uint64_t kLargestArray = (std::uint64_t{1} << 31) - 1;
  if (element_count(shape) <= kLargestArray) return;
  throw SpecError(fmt::format("an array of shape {} has more than {} values. Shrink the model.",
                              format_shape(shape), format_count(kLargestArray)));
}

void Parameters::add(Weight weight) {
  require_modest(weight.shape);
  const std::size_t floats =
      aligned_bytes(element_count(weight.shape) * sizeof(float)) / sizeof(float);
  weight.offset = weight.trainable ? trainable_floats : weight_floats;
  for (Weight& other : weights) {
    if (other.offset >= weight.offset) other.offset += floats;
  }
  weight_floats += floats;
  if (weight.trainable) trainable_floats += floats;
  weights.push_back(std::move(weight));
}

std::uint64_t Parameters::count() const {
  std::uint64_t values = 0;
  for (const Weight& weight : weights) values += element_count(weight.shape);
  return values;
}

std::vector<float> Parameters::initial_weights(std::uint64_t seed) const {
  std::vector<float> values(weight_floats);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    initialize(weights[i].initializer, weights[i].shape, seed, i, weights[i].part_of(values));
  }
  return values;
}

}  // namespace stoker::trainer
