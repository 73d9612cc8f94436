#include "tests/unit/trainer/reference/random_graph.hpp"

#include <algorithm>
#include <array>

#include "trainer/ops/gather.hpp"
#include "trainer/ops/map.hpp"
#include "trainer/ops/matmul.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {
namespace {

// So that bfloat16 holds a product of two, plus a third.
constexpr double kLargestOperand = 15;

class RandomGraph {
 public:
  RandomGraph(Computation& computation, const Shape& shape)
      : into_(computation), most_values_(2 * element_count(shape) + 100) {
    keep(field(shape));
  }

  void add_operation() {
    static constexpr std::array kMoves{
        &RandomGraph::unary,      &RandomGraph::unary,    &RandomGraph::binary,
        &RandomGraph::binary,     &RandomGraph::binary,   &RandomGraph::binary,
        &RandomGraph::ternary,    &RandomGraph::cast,     &RandomGraph::reduced,
        &RandomGraph::reduced,    &RandomGraph::permuted, &RandomGraph::sliced,
        &RandomGraph::reshaped,   &RandomGraph::widened,  &RandomGraph::assembled,
        &RandomGraph::multiplied, &RandomGraph::gathered, &RandomGraph::counted};
    const Bounded x = pool_[one_in(3) ? below(pool_.size()) : pool_.size() - 1];
    keep((this->*kMoves[below(kMoves.size())])(x));
  }

  void add_stores() {
    into_.output(pool_.back().tensor);
    for (const Bounded& result : pool_) {
      while (one_in(6)) into_.output(result.tensor, below(3));
    }
    const std::vector<Tensor> leaves = leaves_;  // partner() may add more
    for (const Tensor& leaf : leaves) {
      if (one_in(2)) continue;
      const Tensor value = one_in(3) ? leaves_[below(leaves_.size())] : partner(leaf).tensor;
      if (value.size() != leaf.size()) continue;
      into_.graph.store(ops::cast(value, leaf.element()), leaf.node().as<Leaf>()->slot);
    }
  }

 private:
  struct Bounded {
    Tensor tensor;
    double most;  // of its values' sizes
  };

  std::size_t below(std::size_t end) { return into_.below(end); }
  bool one_in(std::size_t chances) { return below(chances) == 0; }

  void keep(Bounded x) {
    if (x.most > kLargestOperand) {
      const Tensor wide = ops::as_float32(x.tensor);
      x = {ops::multiply_add(ops::floor((wide + 6.5) / 13), -13, wide), 6};
    }
    if (x.tensor.rank() == 0) x.tensor = ops::expand_dims(x.tensor, 0);
    if (x.tensor.size() <= most_values_ && x.tensor.rank() <= 5) pool_.push_back(x);
  }

  Bounded field(const Shape& shape) {
    using enum Element;
    const Element element =
        one_in(2) ? kFloat32 : static_cast<Element>(below(static_cast<int>(kBfloat16) + 1));
    Doubles values = into_.multiples(element_count(shape), 3);
    if (element == kBool || (element >= kUInt8 && element <= kUInt64)) {
      for (double& value : values) value = std::abs(value);
    }
    const Tensor leaf = into_.input(shape, values, element, below(3));
    if (element != kFloat32 && element != kBfloat16 && element != kInt32) {
      return {ops::cast(leaf, one_in(2) ? kInt32 : kFloat32), 3};
    }
    leaves_.push_back(leaf);
    return {leaf, 3};
  }

  // One that broadcasts to x: mostly an earlier result.
  Bounded partner(Tensor x) {
    for (int attempt = 0; attempt < 6; ++attempt) {
      const Bounded& other = pool_[below(pool_.size())];
      const auto fits = [](std::uint64_t own, std::uint64_t due) { return own == 1 || own == due; };
      if (std::ranges::equal(other.tensor.shape(), x.shape(), fits)) return other;
    }
    Shape shape = x.shape();
    for (std::uint64_t& extent : shape) extent = one_in(4) ? 1 : extent;
    return field(shape);
  }

  Bounded unary(Bounded x) {
    using enum Function;
    switch (below(6)) {
      case 0: return {ops::round(ops::sqrt(ops::square(x.tensor))), x.most};
      case 1: return {ops::round(4 * ops::tanh(x.tensor)), 4};
      case 2: return {ops::stop_gradient(x.tensor), x.most};
      case 3: return {2 - x.tensor, x.most + 2};
      default:
        return {ops::apply(std::array{kNegate, kAbs, kSign, kRelu}[below(4)], {x.tensor}), x.most};
    }
  }

  Bounded binary(Bounded x) {
    using enum Function;
    const Bounded y = partner(x.tensor);
    const Function function =
        std::array{kAdd,     kAdd,     kSubtract, kSubtract,  kMultiply,
                   kMaximum, kMinimum, kLess,     kLessEqual, kGate}[below(10)];
    return {ops::apply(function, {x.tensor, y.tensor}),
            function == kMultiply ? x.most * y.most : x.most + y.most};
  }

  Bounded ternary(Bounded x) {
    const Bounded y = partner(x.tensor);
    const Bounded z = partner(x.tensor);
    if (one_in(2)) return {ops::where(y.tensor, x.tensor, z.tensor), std::max(x.most, z.most)};
    return {ops::multiply_add(x.tensor, y.tensor, z.tensor), x.most * y.most + z.most};
  }

  Bounded cast(Bounded x) {
    using enum Element;
    return {ops::cast(x.tensor, std::array{kFloat32, kBfloat16, kInt32}[below(3)]), x.most};
  }

  // Often it goes back over its input, as in a normalisation, so that the tensors stay large.
  Bounded reduced(Bounded x) {
    Axes axes = ops::all_axes(x.tensor);
    std::erase_if(axes, [&](std::size_t) { return one_in(2); });
    keep(one_in(3) ? Bounded{ops::max(x.tensor, axes), x.most}
                   : Bounded{ops::sum(x.tensor, axes), x.most * ops::count_of(x.tensor, axes)});
    const Bounded result = pool_.back();
    return one_in(4) ? result : Bounded{x.tensor - result.tensor, x.most + result.most};
  }

  Bounded permuted(Bounded x) {
    const std::size_t axis = below(x.tensor.rank());
    return {ops::swap_axes(x.tensor, axis, below(x.tensor.rank())), x.most};
  }

  Bounded sliced(Bounded x) {
    const std::size_t axis = below(x.tensor.rank());
    const auto extent = static_cast<std::int64_t>(x.tensor.shape()[axis]);
    const std::int64_t step = one_in(3) ? 2 : 1;
    const std::int64_t skipped = extent > 1 && one_in(2) ? 1 : 0;
    const std::uint64_t count = (extent - skipped - 1) / step + 1;
    return {one_in(2) ? ops::slice(x.tensor, axis, skipped, count, step)
                      : ops::slice(x.tensor, axis, extent - 1 - skipped, count, -step),
            x.most};
  }

  Bounded reshaped(Bounded x) {
    Shape shape(1 + below(4), 1);
    std::uint64_t left = x.tensor.size();
    for (std::uint64_t prime = 2; left > 1; ++prime) {
      for (; left % prime == 0; left /= prime) shape[below(shape.size())] *= prime;
    }
    return {ops::reshape(x.tensor, shape), x.most};
  }

  Bounded widened(Bounded x) {
    const std::size_t axis = below(x.tensor.rank());
    if (one_in(2)) return {ops::repeat(x.tensor, axis, 2), x.most};
    const Tensor spaced = ops::expand_dims(x.tensor, axis + below(2));
    Shape shape = spaced.shape();
    std::ranges::replace(shape, 1, 2);
    return {ops::broadcast(spaced, shape), x.most};
  }

  Bounded assembled(Bounded x) {
    const std::size_t axis = below(x.tensor.rank());
    Shape shape = x.tensor.shape();
    const Bounded y = partner(x.tensor);
    const std::array parts{x.tensor, ops::broadcast(y.tensor, shape)};
    const double most = std::max(x.most, y.most);
    if (one_in(3)) return {ops::concatenate(parts, axis), most};
    if (one_in(2)) {
      Shape before(shape.size());
      Shape after = before;
      before[axis] = below(3);
      after[below(shape.size())] = 1;
      return {ops::pad(x.tensor, before, after), x.most};
    }
    // Every other place: one going forward, and perhaps one going back.
    std::array pieces{ops::Piece{parts[0], Box(shape.size())},
                      ops::Piece{parts[1], Box(shape.size())}};
    shape[axis] *= 2;
    pieces[0].box[axis] = {static_cast<std::int64_t>(shape[axis]) - 1, -2};
    pieces[1].box[axis] = {0, 2};
    return {ops::assemble(shape, std::span(pieces).first(1 + below(2))), most};
  }

  Bounded multiplied(Bounded x) {
    const Shape& shape = x.tensor.shape();
    const bool is_with_itself = shape.size() > 1 && shape.end()[-2] < 40 && one_in(2);
    if (!is_with_itself && shape.back() > 100) return x;
    const Bounded y =
        is_with_itself
            ? Bounded{ops::swap_axes(x.tensor, shape.size() - 1, shape.size() - 2), x.most}
            : field({shape.back(), shape.back() + below(2)});
    into_.graph.enter({"a product", one_in(3) ? Element::kBfloat16 : Element::kFloat32});
    const double most = x.most * y.most * static_cast<double>(shape.back());
    return most > 0x1p21 ? x : Bounded{ops::matmul(x.tensor, y.tensor), most};
  }

  Bounded gathered(Bounded x) {
    if (one_in(2)) return {ops::gather(field({5}).tensor, x.tensor), 3};
    return {ops::gather(x.tensor, field({x.tensor.shape().front()}).tensor), x.most};
  }

  Bounded counted(Bounded x) {
    if (one_in(2)) {
      const ops::RandomKey key{into_.input({}, {-7}, Element::kInt32),
                               into_.input({}, {12345}, Element::kInt32)};
      return {x.tensor + ops::random_bits(key, x.tensor.shape(), 0.5), x.most + 1};
    }
    const std::size_t axis = below(x.tensor.rank());
    return {ops::as_float32(x.tensor) + ops::count_along(x.tensor, axis),
            x.most + static_cast<double>(x.tensor.shape()[axis])};
  }

  Computation& into_;
  std::uint64_t most_values_;
  std::vector<Bounded> pool_;
  std::vector<Tensor> leaves_;  // that a result can be stored over
};

}  // namespace

void add_random_graph(Computation& computation, const Shape& shape, std::size_t operations) {
  RandomGraph graph(computation, shape);
  for (std::size_t i = 0; i < operations; ++i) graph.add_operation();
  graph.add_stores();
}

}  // namespace stoker::trainer
