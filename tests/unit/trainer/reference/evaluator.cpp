#include "tests/unit/trainer/reference/evaluator.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "common/error.hpp"
#include "tests/unit/trainer/reference/plain_steps.hpp"

namespace stoker::trainer {
namespace {

double nearest_bfloat16(double x) {
  int exponent = 0;
  const double fraction = std::frexp(static_cast<float>(x), &exponent);
  return std::ldexp(std::nearbyint(fraction * 256), exponent - 8);
}

std::uint32_t as_word(double integer) {
  return static_cast<std::uint32_t>(static_cast<std::int64_t>(integer));
}

double plain_function(Function function, double a, double b, double c) {
  using enum Function;
  switch (function) {
    case kRoundToBfloat16: return nearest_bfloat16(a);
    case kToFloat: return static_cast<float>(a);
    case kToInteger:
      return std::isnan(a) ? INT32_MIN : std::clamp<double>(std::trunc(a), INT32_MIN, INT32_MAX);
    case kNegate: return -a;
    case kAbs: return std::abs(a);
    case kSign: return a == 0 || std::isnan(a) ? a : std::copysign(1.0, a);
    case kFloor: return std::floor(a);
    case kRound: return std::nearbyint(a);
    case kRelu: return std::isnan(a) ? a : std::fmax(a, 0);
    case kSqrt: return std::sqrt(a);
    case kExp: return std::exp(a);
    case kExpm1: return std::expm1(a);
    case kLog: return std::log(a);
    case kLog1p: return std::log1p(a);
    case kTanh: return std::tanh(a);
    case kSigmoid: return 1 / (1 + std::exp(-a));
    case kSoftplus: return a > 700 ? a : std::log1p(std::exp(a));
    case kErf: return std::erf(a);
    case kSin: return std::sin(a);
    case kCos: return std::cos(a);
    case kAdd: return a + b;
    case kSubtract: return a - b;
    case kMultiply: return a * b;
    case kDivide: return a / b;
    case kMaximum: return std::isunordered(a, b) ? NAN : std::max(a, b);
    case kMinimum: return std::isunordered(a, b) ? NAN : std::min(a, b);
    case kPower: return std::pow(a, b);
    case kLess: return a < b;
    case kLessEqual: return a <= b;
    case kEqual: return a == b;
    case kGate: return b > 0 ? a : 0;
    case kBelow: return as_word(a) < as_word(b);
    case kMultiplyAdd: return a * b + c;
    case kSelect: return a != 0 ? b : c;
    case kDraw:
      return static_cast<std::int32_t>(scramble(scramble(as_word(a) + as_word(b)) ^ as_word(c)));
    default: return a;
  }
}

// For each value of `part` in turn, its place in `whole`, along whose axis `order[i]` its axis i
// lies. It stays put along an axis on which `whole` has one value.
std::vector<std::size_t> places_in(const Shape& whole, const Shape& part, Box box = {},
                                   std::vector<std::size_t> order = {}) {
  box.resize(part.size());
  while (order.size() < part.size()) order.push_back(order.size());
  std::vector<std::size_t> places{0};
  for (std::size_t axis = 0; axis < part.size(); ++axis) {
    std::size_t apart = whole[order[axis]] > 1 ? 1 : 0;
    for (std::size_t later = order[axis] + 1; later < whole.size(); ++later) apart *= whole[later];
    std::vector<std::size_t> finer;
    finer.reserve(places.size() * part[axis]);
    for (const std::size_t place : places) {
      for (std::size_t i = 0; i < part[axis]; ++i) {
        finer.push_back(place + (box[axis].start + i * box[axis].step) * apart);
      }
    }
    places = std::move(finer);
  }
  return places;
}

std::ptrdiff_t first_value_of(Slot slot, Element element) {
  return static_cast<std::ptrdiff_t>(slot.offset / bytes_of(element));
}

class Evaluator {
 public:
  Evaluator(const Graph& graph, const std::vector<Doubles>& arrays, std::vector<bool> is_needed)
      : nodes_(graph.nodes()), arrays_(arrays), values_(nodes_.size()) {
    for (std::size_t id = nodes_.size(); id-- > 0;) {
      if (!is_needed[id]) continue;
      for (const TensorId input : nodes_[id].inputs) is_needed[input] = true;
    }
    for (std::size_t id = 0; id < nodes_.size(); ++id) {
      if (!is_needed[id]) continue;
      node_ = &nodes_[id];
      values_[id] = std::visit([&](auto& operation) { return of(operation); }, node_->operation);
    }
  }

  const Doubles& values(TensorId id) const { return values_[id]; }

 private:
  const Doubles& input(std::size_t i) const { return values_[node_->inputs.at(i)]; }
  const Shape& input_shape(std::size_t i) const { return nodes_[node_->inputs.at(i)].shape; }
  std::size_t size() const { return element_count(node_->shape); }

  Doubles picked(const std::vector<std::size_t>& places) const {
    Doubles result(places.size());
    const Doubles& from = input(0);
    for (std::size_t i = 0; i < result.size(); ++i) result[i] = from.at(places[i]);
    return result;
  }

  Doubles as_stored(Doubles result) const {
    if (node_->element != Element::kBfloat16) return result;
    std::ranges::transform(result, result.begin(), nearest_bfloat16);
    return result;
  }

  Doubles of(const Leaf& leaf) const {
    const auto first =
        arrays_.at(leaf.slot.array).begin() + first_value_of(leaf.slot, node_->element);
    return {first, first + static_cast<std::ptrdiff_t>(size())};
  }

  Doubles of(const Table& table) const { return {table.values->begin(), table.values->end()}; }

  Doubles of(const Map& map) const {
    Doubles result(size(), map.constant);
    if (map.function == Function::kIndex) {
      std::iota(result.begin(), result.end(), 0);
    } else if (map.function != Function::kConstant) {
      const std::size_t last = node_->inputs.size() - 1;
      const Doubles& a = input(0);
      const Doubles& b = input(std::min<std::size_t>(last, 1));
      const Doubles& c = input(last);
      for (std::size_t i = 0; i < result.size(); ++i) {
        result[i] = plain_function(map.function, a[i], b[i], c[i]);
      }
    } else if (is_integer(node_->element)) {
      std::ranges::fill(result, std::bit_cast<std::int32_t>(map.constant));
    }
    return result;
  }

  Doubles of(const Reduce& reduce) const {
    const bool adds = reduce.fold == Fold::kSum;
    Doubles result(size(), adds ? 0 : -HUGE_VAL);
    auto term = input(0).begin();
    for (const std::size_t place : places_in(node_->shape, input_shape(0))) {
      result[place] =
          plain_function(adds ? Function::kAdd : Function::kMaximum, result[place], *term++, 0);
    }
    return result;
  }

  Doubles of(const Broadcast& /*broadcast*/) const {
    return picked(places_in(input_shape(0), node_->shape));
  }
  Doubles of(const Permute& permute) const {
    return picked(places_in(input_shape(0), node_->shape, {}, permute.order));
  }
  Doubles of(const Slice& slice) const {
    return picked(places_in(input_shape(0), node_->shape, slice.box));
  }

  Doubles of(const Assemble& assemble) const {
    Doubles result(size());
    for (std::size_t i = 0; i < assemble.boxes.size(); ++i) {
      auto value = input(i).begin();
      for (const std::size_t place : places_in(node_->shape, input_shape(i), assemble.boxes[i])) {
        result.at(place) = *value++;
      }
    }
    return result;
  }

  Doubles of(const MatMul& /*product*/) const {
    return as_stored(plain_product(input(0), input(1), node_->shape.end()[-2],
                                   input_shape(0).back(), node_->shape.back()));
  }

  Doubles of(const Convolution& convolution) const {
    return as_stored(plain_convolution(convolution, input(0), input(1),
                                       convolution.has_bias ? input(2) : Doubles()));
  }

  // For a memo it looks at what was pooled.
  Doubles of(const Pooling& pooling) const {
    if (!pooling.is_gradient) return as_stored(plain_pooling(pooling, input(0), {}));
    const Node& forward = nodes_[nodes_[node_->inputs[1]].inputs[0]];
    return as_stored(plain_pooling(pooling, values_[forward.inputs[0]], input(0)));
  }

  Doubles of(const Gather& gather) const { return plain_gather(gather, input(0), input(1)); }

  Doubles of(const Recurrence& recurrence) const {
    require(!recurrence.is_gradient, "a recurrence's gradient is left to finite differences");
    return plain_recurrence(recurrence, input(0), input(1), input(2), input(3));
  }

  static Doubles of(const Part& /*memo*/) { return {}; }
  Doubles of(const Reshaping& /*reshaping*/) const { return input(0); }
  Doubles of(const RankSum& /*sum*/) const { return input(0); }
  Doubles of(const StopGradient& /*stop*/) const { return input(0); }
  Doubles of(const Softmax& /*softmax*/) const { return input(0); }
  Doubles of(const Normalization& /*normalization*/) const { return input(0); }

  const std::deque<Node>& nodes_;
  const std::vector<Doubles>& arrays_;
  std::vector<Doubles> values_;
  const Node* node_ = nullptr;
};

}  // namespace

std::vector<Doubles> evaluate_plainly(const Graph& graph, std::vector<Doubles> arrays) {
  std::vector<bool> is_stored(graph.nodes().size());
  for (const Store& store : graph.stores()) is_stored[store.tensor] = true;
  const Evaluator evaluator(graph, arrays, is_stored);
  for (const auto& [tensor, slot] : graph.stores()) {
    std::ranges::copy(
        evaluator.values(tensor),
        arrays.at(slot.array).begin() + first_value_of(slot, graph.nodes()[tensor].element));
  }
  return arrays;
}

Doubles evaluate_plainly(Tensor tensor, const std::vector<Doubles>& arrays) {
  std::vector<bool> is_wanted(tensor.graph->nodes().size());
  is_wanted[tensor.id] = true;
  return Evaluator(*tensor.graph, arrays, is_wanted).values(tensor.id);
}

}  // namespace stoker::trainer
