#include "trainer/ops/map.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numbers>

#include "trainer/ops/gradient_rules.hpp"
#include "trainer/ops/views.hpp"

namespace stoker::trainer {
namespace {

Tensor constant_tensor(Graph& graph, Shape shape, float value, Element element) {
  return graph.add(Map{Function::kConstant, value}, {}, element, std::move(shape));
}

Tensor convert(Function function, Tensor x, Element element) {
  return x.graph->add(Map{function}, {x}, element, x.shape());
}

bool is_just(const Term& term, float value) {
  return term.tensor ? ops::constant_of(*term.tensor) == value : term.number == value;
}

// The other term, where one changes neither its values nor its shape.
std::optional<Tensor> unchanged_by(const Term& neutral, float value, const Term& other) {
  const bool is_idle = is_just(neutral, value) && other.tensor &&
                       !is_integer(other.tensor->element()) &&
                       (!neutral.tensor || neutral.tensor->shape() == other.tensor->shape());
  return is_idle ? other.tensor : std::nullopt;
}

Tensor draw_bits(const ops::RandomKey& key, const Shape& shape) {
  Graph& graph = *key.low.graph;
  const Tensor places = graph.add(Map{Function::kIndex}, {}, Element::kInt32, shape);
  return graph.add(Map{Function::kDraw},
                   {places, ops::broadcast(key.low, shape), ops::broadcast(key.high, shape)},
                   Element::kInt32, shape);
}

bool moves_integers(const Node& node) {
  return is_integer(node.element) &&
         (node.as<Reshaping>() || node.as<Permute>() || node.as<Slice>() || node.as<Broadcast>() ||
          node.as<Assemble>());
}

// An int64 keeps all of its digits on the way to a float, so the cast moves up to the field.
std::optional<Tensor> cast_at_source(Tensor x, Element element) {
  if (const Map* map = x.node().as<Map>()) {
    const bool is_cast =
        map->function == Function::kToInteger || map->function == Function::kToFloat;
    if (is_cast && is_integer(x.input(0).element())) return ops::cast(x.input(0), element);
  }
  if (!moves_integers(x.node())) return std::nullopt;
  // Each move once and without recursion, since they may be many, and their paths far more.
  std::map<TensorId, Tensor> casts{{x.id, x}};
  for (auto later = casts.rbegin(); later != casts.rend(); ++later) {
    const Node& node = later->second.node();
    if (!moves_integers(node)) continue;
    for (const TensorId input : node.inputs) casts.emplace(input, Tensor{x.graph, input});
  }
  for (auto& [id, tensor] : casts) {
    const Node& node = tensor.node();
    std::vector<Tensor> inputs;
    if (moves_integers(node)) {
      for (const TensorId input : node.inputs) inputs.push_back(casts.at(input));
    }
    tensor = inputs.empty() ? ops::cast(tensor, element)
                            : x.graph->add(node.operation, inputs, element, node.shape);
  }
  return casts.at(x.id);
}

}  // namespace

Tensor operator-(Tensor x) {
  return ops::apply(Function::kNegate, {x});
}

Tensor operator+(const Term& a, const Term& b) {
  if (const auto same = unchanged_by(b, 0, a)) return *same;
  if (const auto same = unchanged_by(a, 0, b)) return *same;
  return ops::apply(Function::kAdd, {a, b});
}

Tensor operator-(const Term& a, const Term& b) {
  if (const auto same = unchanged_by(b, 0, a)) return *same;
  return ops::apply(Function::kSubtract, {a, b});
}

Tensor operator*(const Term& a, const Term& b) {
  if (const auto same = unchanged_by(b, 1, a)) return *same;
  if (const auto same = unchanged_by(a, 1, b)) return *same;
  return ops::apply(Function::kMultiply, {a, b});
}

Tensor operator/(const Term& a, const Term& b) {
  if (const auto same = unchanged_by(b, 1, a)) return *same;
  return ops::apply(Function::kDivide, {a, b});
}

namespace ops {

void refuse(const Graph& graph, std::string_view problem) {
  throw SpecError(fmt::format("{} {}", graph.scope().name, problem));
}

Tensor fill(Graph& graph, Shape shape, double value) {
  return constant_tensor(graph, std::move(shape), static_cast<float>(value), Element::kFloat32);
}

Tensor table(Graph& graph, Shape shape, std::vector<float> values) {
  require(values.size() == element_count(shape), "a table has a value for each place");
  if (values.size() == 1) return fill(graph, std::move(shape), values.front());
  return graph.add(Table{std::make_shared<const std::vector<float>>(std::move(values))}, {},
                   Element::kFloat32, std::move(shape));
}

Tensor count_along(Tensor like, std::size_t axis) {
  Shape shape(like.rank(), 1);
  shape[axis] = like.shape()[axis];
  return as_float32(like.graph->add(Map{Function::kIndex}, {}, Element::kInt32, shape));
}

std::optional<float> constant_of(Tensor x) {
  const Map* map = x.node().as<Map>();
  if (map == nullptr || map->function != Function::kConstant || is_integer(x.element())) {
    return std::nullopt;
  }
  return map->constant;
}

Tensor cast(Tensor x, Element element) {
  const Element from = x.element();
  if (from == element) return x;
  if (element == Element::kBfloat16) {
    return convert(Function::kRoundToBfloat16, as_float32(x), element);
  }
  if (const auto earlier = cast_at_source(x, element)) return *earlier;
  if (element == Element::kInt32) return convert(Function::kToInteger, x, element);
  return convert(from == Element::kBfloat16 ? Function::kCopy : Function::kToFloat, x, element);
}

Tensor as_float32(Tensor x) {
  return cast(x, Element::kFloat32);
}

Tensor stop_gradient(Tensor x) {
  return x.graph->add(StopGradient{}, {x}, x.element(), x.shape());
}

Tensor apply(Function function, std::initializer_list<Term> terms) {
  Graph* graph = nullptr;
  Shape shape;
  Element element = Element::kFloat32;
  for (const Term& term : terms) {
    if (!term.tensor) continue;
    graph = term.tensor->graph;
    shape = common_shape(*graph, shape, term.tensor->shape());
    if (term.tensor->element() == Element::kBfloat16) element = Element::kBfloat16;
  }
  require(graph != nullptr && std::ssize(terms) == arity_of(function), "a function has its terms");
  std::vector<Tensor> inputs;
  std::vector<float> constants;
  for (const Term& term : terms) {
    const Tensor x = term.tensor ? *term.tensor : fill(*graph, shape, term.number);
    inputs.push_back(broadcast(x.element() == Element::kBfloat16 ? x : as_float32(x), shape));
    if (const auto value = constant_of(x)) constants.push_back(*value);
  }
  if (constants.size() < inputs.size()) return graph->add(Map{function}, inputs, element, shape);
  constants.resize(3);
  return fill(*graph, shape, evaluate(function, constants[0], constants[1], constants[2]));
}

Tensor power(const Term& base, const Term& exponent) {
  if (base.tensor && !exponent.tensor) {
    if (exponent.number == 0) return fill(*base.tensor->graph, base.tensor->shape(), 1);
    if (exponent.number == 1) return base * 1;
    if (exponent.number == 2) return square(*base.tensor);
    if (exponent.number == 3) return square(*base.tensor) * base;
  }
  return apply(Function::kPower, {base, exponent});
}

Tensor clip(Tensor x, double least, double most) {
  const Tensor raised = std::isinf(least) && least < 0 ? x * 1 : where(less(x, least), least, x);
  return std::isinf(most) && most > 0 ? raised : where(less(most, raised), most, raised);
}

Tensor divide_no_nan(const Term& a, Tensor b) {
  return where(b, a / where(b, b, 1), 0);
}

Tensor is_index(Tensor ids, std::uint32_t end) {
  const Tensor bound = constant_tensor(*ids.graph, ids.shape(), float_of(end), Element::kInt32);
  return ids.graph->add(Map{Function::kBelow}, {ids, bound}, Element::kFloat32, ids.shape());
}

Tensor random_bits(const RandomKey& key, const Shape& shape, double rate) {
  return is_index(draw_bits(key, shape), static_cast<std::uint32_t>(rate * 0x1p32));
}

Tensor random_uniform(const RandomKey& key, const Shape& shape) {
  return clip(multiply_add(draw_bits(key, shape), 0x1p-32, 0.5), 0x1p-25, 1 - 0x1p-24);
}

// Box and Muller's. With its halves swapped, a key gives other draws.
Tensor random_normal(const RandomKey& key, const Shape& shape) {
  return sqrt(-2 * log(random_uniform(key, shape))) *
         cos(2 * std::numbers::pi * random_uniform({key.high, key.low}, shape));
}

}  // namespace ops

Pulls pull_back(const Map& map, const Pull& pull) {
  using namespace ops;
  const Tensor y = pull.output;
  const Tensor g = pull.gradient;
  if (y.node().inputs.empty()) return {};
  const Tensor a = y.input(0);
  const Tensor b = y.input(arity_of(map.function) > 1 ? 1 : 0);
  const auto shares = [&](Tensor loser, Tensor winner) {
    return g * multiply_add(equal(a, b), 0.5, less(loser, winner));
  };
  switch (map.function) {
    case Function::kCopy:
    case Function::kRoundToBfloat16: return {cast(g, a.element())};
    case Function::kNegate: return {-g};
    case Function::kAbs: return {g * sign(a)};
    case Function::kRelu: return {apply(Function::kGate, {g, y})};
    case Function::kSqrt: return {0.5 * g / y};
    case Function::kExp: return {g * y};
    case Function::kExpm1: return {multiply_add(g, y, g)};
    case Function::kLog: return {g / a};
    case Function::kLog1p: return {g / (a + 1)};
    case Function::kTanh: return {g * (1 - y * y)};
    case Function::kSigmoid: return {g * (y * (1 - y))};
    case Function::kSoftplus: return {g * sigmoid(a)};
    case Function::kErf: return {g * (2 * std::numbers::inv_sqrtpi) * exp(-(a * a))};
    case Function::kSin: return {g * cos(a)};
    case Function::kCos: return {-(g * sin(a))};
    case Function::kAdd: return {g, g};
    case Function::kSubtract: return {g, -g};
    case Function::kMultiply:
      if (a.id == b.id) return {g * (a + a)};
      return {g * b, g * a};
    case Function::kDivide: return {g / b, -(g * y) / b};
    case Function::kMaximum: return {shares(b, a), shares(a, b)};
    case Function::kMinimum: return {shares(a, b), shares(b, a)};
    case Function::kPower:
      return {where(b, g * b * power(a, b - 1), 0), g * y * log(where(a, a, 1))};
    case Function::kGate: return {apply(Function::kGate, {g, b})};
    case Function::kMultiplyAdd: return {g * b, g * a, g};
    case Function::kSelect: return {std::nullopt, where(a, g, 0), where(a, 0, g)};
    default: return {};
  }
}

}  // namespace stoker::trainer
