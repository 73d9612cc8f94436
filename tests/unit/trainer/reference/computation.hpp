#pragma once

#include <random>
#include <span>
#include <string>

#include "tests/unit/trainer/reference/evaluator.hpp"
#include "trainer/device/backend.hpp"

namespace stoker::trainer {

// A value may be off by `share` of its size plus `floor`.
struct Tolerance {
  double share = 1e-5;
  double floor = 1;
};

inline constexpr Tolerance kExactly{0};
inline constexpr Tolerance kInBfloat16{0x1p-6};

// Empty if they agree. A NaN or an infinity agrees only with its like.
std::string first_difference(const Doubles& actual, const Doubles& expected, Tolerance tolerance);

// A graph, and the arrays that it reads and writes.
class Computation {
 public:
  explicit Computation(std::size_t seed = 1) : random_(seed) {}

  // Unlike the distributions of <random>, these are the same in every standard library.
  std::size_t below(std::size_t end) { return random_() % end; }
  Doubles random_values(std::size_t count, double least = -1, double most = 1);
  // From -`most` to `most` times `unit`. Sums of a few, or of their products, are exact.
  Doubles multiples(std::size_t count, std::size_t most, double unit = 1);

  // These return the array's number.
  std::size_t add_bytes(Element element, std::span<const std::byte> bytes);
  std::size_t add_array(const Doubles& values, Element element = Element::kFloat32);
  // It starts `skipped` values into an array of its own.
  std::size_t output(Tensor tensor, std::size_t skipped = 0);

  Tensor input(const Shape& shape, Doubles values, Element element = Element::kFloat32,
               std::size_t skipped = 0);
  Tensor random_input(const Shape& shape, double least = -1, double most = 1);
  // A scalar that gives each of y's values another gradient.
  Tensor loss_of(Tensor y);
  // Stores the gradients of that loss, and returns it.
  Tensor output_gradients(Tensor y, std::span<const Tensor> leaves);

  std::vector<Doubles> values() const;
  // Of every array afterwards. The arena starts as NaN. Throws if an array's bounds are crossed, or
  // a step is given one that is aligned less than plan.hpp promises.
  std::vector<Doubles> run_on(Backend& backend) const;
  // Empty if the back end agrees with evaluate_plainly().
  std::string difference_on(Backend& backend, Tolerance tolerance) const;
  // The same for the gradient of some forty values of each leaf, by finite differences.
  std::string gradient_difference_on(Backend& backend, Tensor y, std::span<const Tensor> leaves,
                                     Tolerance tolerance);

  Graph graph;

 private:
  struct HostArray {
    Element element;
    std::vector<std::byte> bytes;

    Doubles values() const;
  };

  std::vector<HostArray> arrays_;
  std::mt19937 random_;
};

}  // namespace stoker::trainer
