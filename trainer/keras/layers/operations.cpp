// The functions of keras.ops, which a Functional model saves as if they were layers. To add one,
// give it a row in its module's table.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>

#include "trainer/keras/layer_classes.hpp"
#include "trainer/keras/layers/activation_functions.hpp"
#include "trainer/keras/layers/axes.hpp"
#include "trainer/keras/layers/cells.hpp"
#include "trainer/keras/layers/einsum.hpp"
#include "trainer/keras/layers/masks.hpp"
#include "trainer/keras/layers/normalization.hpp"
#include "trainer/keras/layers/operands.hpp"
#include "trainer/keras/layers/resizing.hpp"
#include "trainer/ops/matmul.hpp"
#include "trainer/ops/reduce.hpp"
#include "trainer/ops/softmax.hpp"

namespace stoker::trainer {
namespace {

using Op = const Operands&;

// What Keras gives where all the operands are integers or bools. We compute in float32.
enum class OfIntegers : std::uint8_t {
  kFloats,
  kIntegers,   // which may wrap around, so it is refused
  kTerms,      // the same, but int32 and int64 are taken, and each step checks their size
  kCounts,     // as kTerms, and of bools they can't wrap around
  kOneOfThem,  // exact for the small ones
  kMoved,      // exact for all
  kCompared,   // bools; of floats too
  kBools,
  kIndices,
  kByDtype,
};

struct Formula {
  std::string_view name;
  std::string_view parameters;  // of its call. Its operands' start with x.
  std::string_view keys;        // of its config. One with "!" may be null, but not left out.
  OfIntegers of_integers;
  Tensor (*one)(Op);
  std::vector<Tensor> (*several)(Op) = nullptr;
};

Tensor truth_of(Op op, std::size_t number = 0) {
  const Tensor x = op.x(number);
  return mask_of({x, std::nullopt, op.values[number].dtype});
}

Tensor variance_of(Op op, std::string_view key = "axis") {
  return ops::mean(ops::square(op.x() - ops::mean(op.x(), op.axes(key))), op.axes(key));
}

std::vector<Tensor> moments_of(Op op) {
  return {op.as_kept(ops::mean(op.x(), op.axes("axes")), "axes"),
          op.as_kept(variance_of(op, "axes"), "axes")};
}

// At 0 it has no slope, as on PyTorch. The other back ends have NaN there.
Tensor norm_of(Op op) {
  const auto order = op.config.find("ord");
  if (order && !order->is_text("fro")) {
    if (op.axes().size() != 1 || !order->is_number() ||
        (order->number() != 1 && order->number() != 2)) {
      order->refuse(R"(null or "fro", or along one axis 1 or 2)");
    }
    if (order->number() == 1) return op.as_kept(ops::sum(ops::abs(op.x()), op.axes()));
  }
  const Tensor squares = ops::sum(ops::square(op.x()), op.axes());
  const Tensor is_zero = ops::equal(squares, 0);
  return op.as_kept(ops::where(is_zero, 0, ops::sqrt(ops::where(is_zero, 1, squares))));
}

Tensor extreme_of(Op op, bool is_largest) {
  const Tensor found = is_largest ? ops::max(op.x(), op.axes()) : ops::min(op.x(), op.axes());
  if (!op.config.find("initial")) return op.as_kept(found);
  return op.as_kept(ops::apply(is_largest ? Function::kMaximum : Function::kMinimum,
                               {found, op.number("initial", 0)}));
}

Tensor place_of_largest(Op op, Tensor x) {
  const std::size_t axis = op.axis(std::nullopt);
  if (x.shape()[axis] > 1 << 24) op.call.refuse("works along at most 2^24 values. Shrink them.");
  return op.as_kept(ops::argmax(x, axis));
}

Tensor log_sum_exp(Op op) {
  const Tensor largest =
      ops::stop_gradient(ops::clip(ops::max(op.x(), op.axes()), -FLT_MAX, FLT_MAX));
  return op.as_kept(ops::log(ops::sum(ops::exp(op.x() - largest), op.axes())) + largest);
}

Tensor raised(Op op) {
  const auto exponent = op.x(1).rank() == 0 ? ops::constant_of(op.x(1)) : std::nullopt;
  return ops::power(op.x(), exponent ? Term(*exponent) : Term(op.x(1)));
}

Tensor product_of(Op op) {
  if (op.x(1).rank() != 1) return ops::matmul(op.x(), op.x(1));
  const Tensor column = ops::matmul(op.x(), ops::expand_dims(op.x(1), 1));
  return ops::squeeze(column, {column.rank() - 1});
}

Tensor einsum_of(Op op) {
  const std::vector<Tensor> inputs = op.all();
  Axes ranks;
  ranks.reserve(inputs.size());
  for (const Tensor& x : inputs) ranks.push_back(x.rank());
  return einsum(parse_equation(op.call.graph(), op.config.at("subscripts").text(), ranks), inputs);
}

// How far each place of the last two axes is above the diagonal "k".
Tensor above_diagonal(Op op) {
  const std::size_t rows = op.axis(-2, op.x().rank());
  return ops::count_along(op.x(), rows + 1) - ops::count_along(op.x(), rows) -
         static_cast<double>(op.integer("k", 0));
}

Tensor converted(Op op) {
  const DType from = op.values[0].dtype;
  const DType to = op.dtype(from);
  if (!is_whole(to)) {
    const auto named = op.config.find("dtype");
    if (!named) return op.x();
    return ops::cast(op.x(), named->is_text("bfloat16") ? Element::kBfloat16 : Element::kFloat32);
  }
  if (to == DType::kBool) return from == to ? op.x() : truth_of(op);
  if (to != DType::kInt32 && to != DType::kInt64 && promote_dtypes(from, to) != to) {
    op.call.refuse(fmt::format("may wrap around in {}. Cast to int32.", dtype_name(to)));
  }
  return op.x();
}

Tensor one_hot(Op op) {
  if (op.flag("sparse")) op.config.at("sparse").refuse("false");
  const std::size_t axis = op.axis(op.integer("axis", -1), op.x().rank() + 1);
  return one_hot_along(op.x(), axis, op.config.at("num_classes").whole_number(1, 1 << 24));
}

Tensor activation_of(std::string_view name, Tensor x) {
  return std::ranges::find(activation_functions(), name, &ActivationFunction::name)->function(x);
}

Tensor gelu_of(Op op) {
  return op.flag("approximate", true) ? approximate_gelu(op.x()) : activation_of("gelu", op.x());
}

Tensor unit_length_of(Op op) {
  if (op.integer("order", 2) != 2) op.config.at("order").refuse("2");
  return to_unit_length(op.x(), op.axes("axis", -1), op.number("epsilon", 1e-7));
}

Tensor flipped(Op op) {
  Tensor x = op.x();
  for (const std::size_t axis : op.axes()) x = ops::flip(x, axis);
  return x;
}

Tensor broadcast_of(Op op) {
  Shape shape;
  for (const JsonValue& extent : op.config.at("shape").items())
    shape.push_back(extent.whole_number(1));
  return ops::broadcast(op.x(), shape);
}

std::vector<Tensor> unstacked(Op op) {
  const std::size_t axis = op.axis(0);
  const std::uint64_t count = op.x().shape()[axis];
  if (op.config.find("num")) op.config.at("num").whole_number(count, count);
  require_unrollable(op.call, count);
  std::vector<Tensor> parts;
  while (parts.size() < count) parts.push_back(step_of(op.x(), axis, parts.size()));
  return parts;
}

using enum OfIntegers;
constexpr std::string_view kPair = "x1 x2";
constexpr std::string_view kAlong = "axis keepdims";

// clang-format off
constexpr auto kNumpyFormulas = std::to_array<Formula>({
    {"Add", kPair, "", kTerms, [](Op op) { return op.x() + op.x(1); }},
    {"Subtract", kPair, "", kTerms, [](Op op) { return op.x() - op.x(1); }},
    {"Multiply", kPair, "", kCounts, [](Op op) { return op.x() * op.x(1); }},
    {"Divide", kPair, "", kFloats, [](Op op) { return op.x() / op.x(1); }},
    {"TrueDivide", kPair, "", kFloats, [](Op op) { return op.x() / op.x(1); }},
    {"DivideNoNan", kPair, "", kFloats, [](Op op) { return ops::divide_no_nan(op.x(), op.x(1)); }},
    {"Power", kPair, "", kIntegers, raised},
    {"Maximum", kPair, "", kOneOfThem, [](Op op) { return ops::maximum(op.x(), op.x(1)); }},
    {"Minimum", kPair, "", kOneOfThem, [](Op op) { return ops::minimum(op.x(), op.x(1)); }},
    {"Negative", "x", "", kTerms, [](Op op) { return -op.x(); }},
    {"Absolute", "x", "", kTerms, [](Op op) { return ops::abs(op.x()); }},
    {"Abs", "x", "", kTerms, [](Op op) { return ops::abs(op.x()); }},
    {"Sign", "x", "", kTerms, [](Op op) { return ops::sign(op.x()); }},
    {"Square", "x", "", kTerms, [](Op op) { return ops::square(op.x()); }},
    {"Sqrt", "x", "", kFloats, [](Op op) { return ops::sqrt(op.x()); }},
    {"Reciprocal", "x", "", kFloats, [](Op op) { return 1 / op.x(); }},
    {"Exp", "x", "", kFloats, [](Op op) { return ops::exp(op.x()); }},
    {"Expm1", "x", "", kFloats, [](Op op) { return ops::expm1(op.x()); }},
    {"Log", "x", "", kFloats, [](Op op) { return ops::log(op.x()); }},
    {"Log1p", "x", "", kFloats, [](Op op) { return ops::log1p(op.x()); }},
    {"Log2", "x", "", kFloats, [](Op op) { return ops::log(op.x()) * std::numbers::log2e; }},
    {"Log10", "x", "", kFloats, [](Op op) { return ops::log(op.x()) * std::numbers::log10e; }},
    {"Sin", "x", "", kFloats, [](Op op) { return ops::sin(op.x()); }},
    {"Cos", "x", "", kFloats, [](Op op) { return ops::cos(op.x()); }},
    {"Tan", "x", "", kFloats, [](Op op) { return ops::sin(op.x()) / ops::cos(op.x()); }},
    {"Sinh", "x", "", kFloats, [](Op op) { return (ops::expm1(op.x()) - ops::expm1(-op.x())) / 2; }},
    {"Cosh", "x", "", kFloats, [](Op op) { return (ops::exp(op.x()) + ops::exp(-op.x())) / 2; }},
    {"Tanh", "x", "", kFloats, [](Op op) { return ops::tanh(op.x()); }},
    {"Floor", "x", "", kFloats, [](Op op) { return ops::floor(op.x()); }},
    {"Ceil", "x", "", kFloats, [](Op op) { return -ops::floor(-op.x()); }},
    {"Round", "x", "decimals", kIntegers, [](Op op) {
       const double scale = std::pow(10, op.integer("decimals", 0));
       return ops::round(op.x() * scale) / scale; }},
    {"Clip", "x", "x_min! x_max!", kIntegers, [](Op op) {
       return ops::clip(op.x(), op.number("x_min", -HUGE_VAL), op.number("x_max", HUGE_VAL)); }},
    {"Where", "condition x1 x2", "", kOneOfThem, [](Op op) {
       return ops::where(op.named("condition").tensor, op.x(), op.x(1)); }},
    {"Tril", "x", "k", kOneOfThem, [](Op op) { return ops::where(ops::less(0, above_diagonal(op)), 0, op.x()); }},
    {"Triu", "x", "k", kOneOfThem, [](Op op) { return ops::where(ops::less(above_diagonal(op), 0), 0, op.x()); }},

    {"Equal", kPair, "", kCompared, [](Op op) { return ops::equal(op.x(), op.x(1)); }},
    {"NotEqual", kPair, "", kCompared, [](Op op) { return ops::not_equal(op.x(), op.x(1)); }},
    {"Less", kPair, "", kCompared, [](Op op) { return ops::less(op.x(), op.x(1)); }},
    {"LessEqual", kPair, "", kCompared, [](Op op) { return ops::less_equal(op.x(), op.x(1)); }},
    {"Greater", kPair, "", kCompared, [](Op op) { return ops::less(op.x(1), op.x()); }},
    {"GreaterEqual", kPair, "", kCompared, [](Op op) { return ops::less_equal(op.x(1), op.x()); }},
    {"LogicalNot", "x", "", kBools, [](Op op) { return 1 - truth_of(op); }},
    {"LogicalAnd", kPair, "", kBools, [](Op op) { return truth_of(op) * truth_of(op, 1); }},
    {"LogicalOr", kPair, "", kBools, [](Op op) { return ops::maximum(truth_of(op), truth_of(op, 1)); }},
    {"LogicalXor", kPair, "", kBools, [](Op op) { return ops::not_equal(truth_of(op), truth_of(op, 1)); }},

    {"Any", "x", kAlong, kBools, [](Op op) { return op.as_kept(ops::max(truth_of(op), op.axes())); }},
    {"All", "x", kAlong, kBools, [](Op op) { return op.as_kept(ops::min(truth_of(op), op.axes())); }},
    {"Sum", "x", kAlong, kCounts, [](Op op) { return op.as_kept(ops::sum(op.x(), op.axes())); }},
    {"Cumsum", "x", "axis", kCounts, running_sum},
    {"Mean", "x", kAlong, kFloats, [](Op op) { return op.as_kept(ops::mean(op.x(), op.axes())); }},
    {"Var", "x", kAlong, kFloats, [](Op op) { return op.as_kept(variance_of(op)); }},
    {"Std", "x", kAlong, kFloats, [](Op op) { return op.as_kept(ops::sqrt(variance_of(op))); }},
    {"Max", "x", "axis keepdims initial", kOneOfThem, [](Op op) { return extreme_of(op, true); }},
    {"Min", "x", "axis keepdims initial", kOneOfThem, [](Op op) { return extreme_of(op, false); }},
    {"Amax", "x", "axis keepdims initial", kOneOfThem, [](Op op) { return extreme_of(op, true); }},
    {"Amin", "x", "axis keepdims initial", kOneOfThem, [](Op op) { return extreme_of(op, false); }},
    {"Argmax", "x", kAlong, kIndices, [](Op op) { return place_of_largest(op, op.x()); }},
    {"Argmin", "x", kAlong, kIndices, [](Op op) { return place_of_largest(op, -op.x()); }},
    {"Matmul", kPair, "", kIntegers, product_of},
    {"Einsum", "x1 x2 x3 x4", "subscripts", kIntegers, einsum_of},

    {"GetItem", "x key", "", kMoved, get_item},
    {"Reshape", "x", "newshape", kMoved, reshape_operand},
    {"ExpandDims", "x", "axis", kMoved, expand_operand},
    {"Squeeze", "x", "axis", kMoved, squeeze_operand},
    {"Transpose", "x", "axes", kMoved, transpose_operand},
    {"Swapaxes", "x", "axis1 axis2", kMoved, [](Op op) {
       const std::size_t rank = op.x().rank();
       return ops::swap_axes(op.x(), op.axis(op.integer("axis1"), rank), op.axis(op.integer("axis2"), rank)); }},
    {"Moveaxis", "x", "source! destination!", kMoved, move_axes},
    {"BroadcastTo", "x", "shape", kMoved, broadcast_of},
    {"Concatenate", "xs", "axis", kMoved, [](Op op) { return ops::concatenate(op.all(), op.axis(0)); }},
    {"Stack", "xs", "axis", kMoved, [](Op op) {
       const std::size_t rank = op.x().rank();
       for (const Tensor& x : op.all()) {
         if (x.shape() != op.x().shape()) op.call.refuse("stacks tensors of one shape only. Change them.");
       }
       return ops::stack(op.all(), op.axis(op.integer("axis", 0), rank + 1)); }},
    {"Split", "x", "indices_or_sections axis", kMoved, nullptr, split_operand},
    {"Pad", "x constant_values", "pad_width mode", kMoved, pad_operand},
    {"Tile", "x", "repeats", kMoved, tile_operand},
    {"Repeat", "x", "repeats axis", kMoved, repeat_operand},
    {"Flip", "x", "axis", kMoved, flipped},
    {"Roll", "x", "shift axis", kMoved, roll_operand},
    {"Take", "x indices", "axis", kOneOfThem, take_operand},
    {"ZerosLike", "x", "dtype", kByDtype, [](Op op) { return ops::fill(op.call.graph(), op.x().shape(), 0); }},
    {"OnesLike", "x", "dtype", kByDtype, [](Op op) { return ops::fill(op.call.graph(), op.x().shape(), 1); }},
});

constexpr auto kNnFormulas = std::to_array<Formula>({
    {"Relu", "x", "", kIntegers, [](Op op) { return ops::relu(op.x()); }},
    {"Relu6", "x", "", kIntegers, [](Op op) { return relu6(op.x()); }},
    {"LeakyRelu", "x", "negative_slope", kIntegers, [](Op op) {
       return leaky_relu(op.x(), op.number("negative_slope", 0.2)); }},
    {"Elu", "x", "alpha", kIntegers, [](Op op) { return elu(op.x(), op.number("alpha", 1)); }},
    {"Gelu", "x", "approximate", kIntegers, gelu_of},
    {"Selu", "x", "", kIntegers, [](Op op) { return activation_of("selu", op.x()); }},
    {"Sigmoid", "x", "", kIntegers, [](Op op) { return ops::sigmoid(op.x()); }},
    {"LogSigmoid", "x", "", kIntegers, [](Op op) { return activation_of("log_sigmoid", op.x()); }},
    {"HardSigmoid", "x", "", kIntegers, [](Op op) { return activation_of("hard_sigmoid", op.x()); }},
    {"Silu", "x", "", kIntegers, [](Op op) { return activation_of("silu", op.x()); }},
    {"HardSilu", "x", "", kIntegers, [](Op op) { return activation_of("hard_silu", op.x()); }},
    {"HardTanh", "x", "", kIntegers, [](Op op) { return activation_of("hard_tanh", op.x()); }},
    {"Softplus", "x", "", kIntegers, [](Op op) { return ops::softplus(op.x()); }},
    {"Softsign", "x", "", kIntegers, [](Op op) { return activation_of("softsign", op.x()); }},
    {"Softmax", "x", "axis", kIntegers, [](Op op) { return ops::softmax(op.x(), op.axes("axis", -1)); }},
    {"LogSoftmax", "x", "axis", kIntegers, [](Op op) { return ops::log_softmax(op.x(), op.axes("axis", -1)); }},
    {"Normalize", "x", "axis order epsilon", kFloats, unit_length_of},
    {"Moments", "x", "axes! keepdims synchronized", kIntegers, nullptr, moments_of},
    {"DepthToSpace", "x", "block_size data_format", kMoved, depth_to_space},
    {"OneHot", "x", "num_classes axis dtype sparse", kByDtype, one_hot},
});

constexpr auto kMathFormulas = std::to_array<Formula>({
    {"Rsqrt", "x", "", kIntegers, [](Op op) { return 1 / ops::sqrt(op.x()); }},
    {"Erf", "x", "", kIntegers, [](Op op) { return ops::erf(op.x()); }},
    {"Logsumexp", "x", kAlong, kIntegers, log_sum_exp},
});

constexpr auto kLinalgFormulas = std::to_array<Formula>({
    {"Norm", "x", "ord axis keepdims", kFloats, norm_of},
});

constexpr auto kCoreFormulas = std::to_array<Formula>({
    {"Cast", "x", "dtype!", kByDtype, converted},
    {"ConvertToTensor", "x", "dtype sparse", kByDtype, converted},
    {"StopGradient", "x", "", kMoved, [](Op op) { return ops::stop_gradient(op.x()); }},
    {"Unstack", "x", "num axis", kMoved, nullptr, unstacked},
});
// clang-format on

constexpr auto kFormulasByModule =
    std::to_array<std::pair<std::string_view, std::span<const Formula>>>({
        {"keras.src.ops.numpy", kNumpyFormulas},
        {"keras.src.ops.nn", kNnFormulas},
        {"keras.src.ops.math", kMathFormulas},
        {"keras.src.ops.linalg", kLinalgFormulas},
        {"keras.src.ops.core", kCoreFormulas},
    });

bool adds_up(const Formula& formula) {
  return formula.name == "Sum" || formula.one == running_sum;
}

// Of its operands, of its result, and of each sum on the way there.
void require_small_integers(const Formula& formula, Operands op) {
  for (Value& value : op.values) {
    op.call.trace.require_exact(value.tensor);
    if (adds_up(formula)) value.tensor = ops::abs(value.tensor);
  }
  if (formula.of_integers == kTerms || formula.of_integers == kCounts) {
    op.call.trace.require_exact(formula.one(op));
  }
}

// An operation's operands, and what is known of their types.
struct Typed {
  Typed(const LayerCall& call, const Formula& formula) {
    for (const std::string& name : words_of(formula.parameters)) {
      const Argument* given = name.starts_with('x') ? call.saved->find(name) : nullptr;
      if (given == nullptr) continue;
      const bool is_list = name == "xs" && given->kind == Argument::Kind::kList;
      for (const Argument& item : is_list ? std::span(given->items) : std::span(given, 1)) {
        add(call.value_of(item), item);
      }
    }
    if (values.empty()) call.refuse("gets no operands. Change its call.");
  }

  void add(const Value& value, const Argument& argument) {
    values.push_back(value);
    are_whole &= is_whole(value.dtype);
    if (argument.kind == Argument::Kind::kTensor) {
      are_bools &= value.dtype == DType::kBool;
      large_tensors += dtype_size(value.dtype) > 2 ? 1 : 0;
    }
    for (const double number : argument.numbers) has_large_number |= std::abs(number) >= 0x1p24;
    if (!are_whole) return;
    const bool is_number = argument.kind != Argument::Kind::kTensor && argument.shape.empty();
    DType& so_far = is_number ? of_numbers : of_arrays;
    so_far = promote_dtypes(so_far, value.dtype);
  }

  // A number takes on the type of the integers that it meets.
  DType common() const { return of_arrays == DType::kBool ? of_numbers : of_arrays; }

  // Whether it is exact for integers below 2^24.
  bool is_exact_if_small(OfIntegers rule) const {
    return rule != kIntegers && !has_large_number &&
           (common() == DType::kInt32 || common() == DType::kInt64);
  }

  // Whether float32 gives just what Keras's integers do.
  bool is_exact(OfIntegers rule) const {
    if (!are_whole) return true;
    switch (rule) {
      case kIntegers:
      case kTerms: return false;
      case kCounts:
        return are_bools && !has_large_number &&
               element_count(sample_shape(values[0].tensor)) <= 1 << 24;
      case kOneOfThem:
      case kIndices: return large_tensors == 0 && !has_large_number;
      case kCompared: return large_tensors < 2 && !has_large_number;
      case kMoved: return !has_large_number;
      default: return true;
    }
  }

  DType result(const Formula& formula, Op op) const {
    switch (formula.of_integers) {
      case kCompared:
      case kBools: return DType::kBool;
      case kIndices: return DType::kInt32;
      case kByDtype: return op.dtype(formula.one == one_hot ? DType::kFloat32 : values[0].dtype);
      case kFloats: return DType::kFloat32;
      default:
        if (!are_whole) return DType::kFloat32;
        return adds_up(formula) || !is_whole(common()) ? DType::kInt32 : common();
    }
  }

  std::vector<Value> values;
  bool are_whole = true;
  bool are_bools = true;  // those that are no constants
  bool has_large_number = false;
  int large_tensors = 0;
  DType of_arrays = DType::kBool;
  DType of_numbers = DType::kBool;
};

Results apply_formula(const Formula& formula, const LayerCall& call, const JsonValue& config) {
  const Typed typed(call, formula);
  const bool is_exact = typed.is_exact(formula.of_integers);
  if (!is_exact && !typed.is_exact_if_small(formula.of_integers)) {
    call.refuse(R"(would compute in its input's integers, and the trainer computes in float32. )"
                R"(Put keras.ops.cast before it, or give the Input the dtype "float32".)");
  }
  Operands op{call, config, typed.values};
  if (!is_exact) require_small_integers(formula, op);
  if (typed.are_whole && formula.of_integers == kMoved) {
    for (Value& value : op.values) value.tensor = ops::cast(value.tensor, Element::kInt32);
  }
  const DType dtype = typed.result(formula, op);
  std::vector<Value> results;
  for (Tensor y : formula.one != nullptr ? std::vector{formula.one(op)} : formula.several(op)) {
    if (is_whole(dtype) != is_integer(y.element())) {
      y = ops::cast(y, is_whole(dtype) ? Element::kInt32 : Element::kFloat32);
    }
    // Where Keras has nothing to convert it gives the tensor itself, and so its mask.
    const bool is_same = formula.one == converted && dtype == op.values[0].dtype;
    results.push_back({y, is_same ? op.values[0].mask : std::nullopt, dtype});
  }
  return Results(results);
}

LayerRecipe parse_operation(LayerOptions& options) {
  const std::span formulas =
      std::ranges::find(kFormulasByModule, options.kind->module, [](auto& row) {
        return row.first;
      })->second;
  const Formula* formula = &*std::ranges::find(formulas, options.kind->name, &Formula::name);
  const auto config = std::make_shared<Json>(Json::object());
  for (std::string key : words_of(formula->keys)) {
    if (std::erase(key, '!') > 0 && !options.has_null(key)) options.at(key);
    const auto given = options.find(key);
    if (given || options.has_null(key)) (*config)[key] = given ? given->json() : Json();
  }
  if (formula->of_integers != kByDtype) options.require_float32();
  return [formula, config](const LayerCall& call) {
    try {
      return apply_formula(*formula, call, JsonValue(*config, "config"));
    } catch (const SpecError& error) {
      if (std::string_view(error.what()).starts_with(call.graph().scope().name)) throw;
      call.refuse(fmt::format("is wrong: {}", error.what()));
    }
  };
}

}  // namespace

LayerFamily operations() {
  static const std::vector<LayerClass> kClasses = [] {
    std::vector<LayerClass> classes;
    for (const auto& [module, formulas] : kFormulasByModule) {
      for (const Formula& formula : formulas) {
        classes.push_back({formula.name, "operation", parse_operation,
                           formula.parameters == "xs" ? unsigned{kTakesList} : 0U,
                           formula.parameters, module});
      }
    }
    classes.push_back(resize_operation());
    return classes;
  }();
  return kClasses;
}

}  // namespace stoker::trainer
