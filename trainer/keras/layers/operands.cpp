#include "trainer/keras/layers/operands.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "common/text.hpp"
#include "trainer/keras/layers/axes.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {
namespace {

constexpr double kLargestIndex = 0x1p40;
constexpr std::size_t kMostOperandAxes = 32;

std::int64_t integer_in(const JsonValue& value) {
  const double number = value.number();
  if (number != std::floor(number) || std::abs(number) > kLargestIndex)
    value.refuse("a whole number");
  return static_cast<std::int64_t>(number);
}

std::int64_t extent_of(Tensor x, std::size_t axis) {
  return static_cast<std::int64_t>(x.shape()[axis]);
}

std::int64_t index_in(const Operands& op, const Argument& item) {
  if (item.kind != Argument::Kind::kNumbers || !item.shape.empty() || item.dtype != DType::kInt32) {
    op.call.refuse(
        "takes only whole numbers, slices, None and ... as indices. Use keras.ops.take.");
  }
  return static_cast<std::int64_t>(std::clamp(item.numbers[0], -kLargestIndex, kLargestIndex));
}

// As Python takes a slice.
Tensor slice_along(Tensor x, std::size_t axis, std::optional<std::int64_t> start,
                   std::optional<std::int64_t> stop, std::int64_t step = 1) {
  const std::int64_t extent = extent_of(x, axis);
  const std::int64_t lowest = step < 0 ? -1 : 0;
  const auto place = [&](std::optional<std::int64_t> bound, bool is_low) {
    if (!bound) return is_low ? lowest : extent + lowest;
    return std::clamp(*bound < 0 ? *bound + extent : *bound, lowest, extent + lowest);
  };
  const std::int64_t first = place(start, step > 0);
  const std::int64_t length = (place(stop, step < 0) - first) * (step < 0 ? -1 : 1);
  const std::int64_t count = length > 0 && step != 0 ? (length - 1) / std::abs(step) + 1 : 0;
  return ops::slice(x, axis, first, static_cast<std::uint64_t>(count), count > 1 ? step : 1);
}

// Python's tuple is a list here.
std::vector<Argument> index_items(const Argument& key) {
  if (key.kind == Argument::Kind::kList) return key.items;
  if (key.shape.size() != 1 || !key.json.starts_with('[')) return {key};
  std::vector<Argument> items;
  for (const double number :
       std::span(key.numbers).first(std::min(key.numbers.size(), kMostOperandAxes + 1))) {
    items.push_back({.kind = key.kind, .numbers = {number}, .dtype = key.dtype});
  }
  return items;
}

// Where "axis" is null, NumPy works on the values in one row.
std::pair<Tensor, std::size_t> operand_and_axis(const Operands& op) {
  if (op.config.find("axis")) return {op.x(), op.axis(std::nullopt)};
  return {ops::reshape(op.x(), {op.x().size()}), 0};
}

Tensor mirrored(Tensor x, std::size_t axis, std::int64_t before, std::int64_t after,
                std::int64_t skipped) {
  std::vector<Tensor> parts{x};
  if (before > 0)
    parts.insert(parts.begin(), ops::slice(x, axis, before - 1 + skipped, before, -1));
  if (after > 0) parts.push_back(ops::slice(x, axis, extent_of(x, axis) - 1 - skipped, after, -1));
  return ops::concatenate(parts, axis);
}

}  // namespace

bool is_whole(DType dtype) {
  return dtype_kind(dtype) < NumberKind::kFloat;
}

Tensor Operands::x(std::size_t number) const {
  if (number >= values.size()) call.refuse("gets too few operands. Change its call.");
  return values[number].tensor;
}

std::vector<Tensor> Operands::all() const {
  std::vector<Tensor> tensors{x()};
  while (tensors.size() < values.size()) tensors.push_back(x(tensors.size()));
  return tensors;
}

Value Operands::named(std::string_view parameter) const {
  if (const auto given = call.argument(parameter)) return *given;
  call.refuse(fmt::format(R"(gets no "{}". Change its call.)", parameter));
}

double Operands::number(std::string_view key, double fallback) const {
  const auto given = config.find(key);
  return given ? given->number() : fallback;
}

bool Operands::flag(std::string_view key, bool fallback) const {
  const auto given = config.find(key);
  return given ? given->boolean() : fallback && !config.json().contains(key);
}

std::vector<std::int64_t> Operands::integers(std::string_view key) const {
  const JsonValue given = config.at(key);
  std::vector<std::int64_t> numbers;
  for (const JsonValue& item : given.is_list() ? given.items() : std::vector{given}) {
    numbers.push_back(integer_in(item));
  }
  if (numbers.size() > kMostOperandAxes && key != "indices_or_sections")
    given.refuse("a shorter list");
  return numbers;
}

std::int64_t Operands::integer(std::string_view key, std::optional<std::int64_t> fallback) const {
  return fallback && !config.json().contains(key) ? *fallback : integer_in(config.at(key));
}

std::size_t Operands::axis(std::int64_t keras_axis, std::size_t rank) const {
  const auto place = static_cast<std::size_t>(keras_axis) + (keras_axis < 0 ? rank : 0);
  if (place >= rank) {
    call.refuse(
        fmt::format("cannot work along axis {} of {} axes. Change its axis.", keras_axis, rank));
  }
  return place;
}

std::size_t Operands::axis(std::optional<std::int64_t> fallback) const {
  return axis(integer("axis", fallback), x().rank());
}

Axes Operands::axes(std::string_view key, std::optional<std::int64_t> fallback) const {
  if (fallback && !config.json().contains(key)) return {axis(*fallback, x().rank())};
  if (!config.find(key)) return ops::all_axes(x());
  Axes places;
  for (const std::int64_t keras_axis : integers(key)) {
    places.push_back(axis(keras_axis, x().rank()));
    if (std::ranges::count(places, places.back()) > 1) config.at(key).refuse("axes that differ");
  }
  return places;
}

DType Operands::dtype(DType fallback) const {
  const auto given = config.find("dtype");
  if (!given) return fallback;
  if (given->is_text("float32") || given->is_text("bfloat16")) return DType::kFloat32;
  const auto named_type = given->is_text() ? dtype_named(given->text()) : std::nullopt;
  if (!named_type || !is_whole(*named_type))
    given->refuse("float32, bfloat16, bool or an integer type");
  return *named_type;
}

Tensor Operands::as_kept(Tensor reduced, std::string_view key) const {
  return flag("keepdims") ? reduced : ops::squeeze(reduced, axes(key));
}

Tensor get_item(const Operands& op) {
  using enum Argument::Kind;
  const std::vector<Argument>& arguments = op.call.saved->arguments;
  if (arguments.size() != 2) op.call.refuse("takes a tensor and an index. Change its call.");
  const std::vector<Argument> items =
      index_items(*std::ranges::find(arguments, "key", &Argument::name));
  const auto dots = static_cast<std::size_t>(std::ranges::count(items, kEllipsis, &Argument::kind));
  const std::size_t taken = items.size() - dots - std::ranges::count(items, kNone, &Argument::kind);
  Tensor x = op.x();
  if (dots > 1 || taken > x.rank() || items.size() > kMostOperandAxes) {
    op.call.refuse("has more indices than its input has axes. Change them.");
  }
  const std::size_t elided = x.rank() - taken;
  std::size_t axis = 0;
  for (const Argument& item : items) {
    if (item.kind == kEllipsis) {
      axis += elided;
    } else if (item.kind == kNone) {
      x = ops::expand_dims(x, axis++);
    } else if (item.kind == kSlice) {
      const auto bound = [&](std::size_t i) {
        return item.items[i].is_none() ? std::nullopt : std::optional(index_in(op, item.items[i]));
      };
      x = slice_along(x, axis++, bound(0), bound(1), bound(2).value_or(1));
    } else {
      const std::int64_t index = index_in(op, item);
      x = ops::squeeze(ops::slice(x, axis, index < 0 ? index + extent_of(x, axis) : index, 1),
                       {axis});
    }
  }
  return x;
}

Tensor reshape_operand(const Operands& op) {
  Shape shape;
  std::optional<std::size_t> open_axis;
  for (const std::int64_t extent : op.integers("newshape")) {
    const bool is_open = extent == -1 && !open_axis;
    if (!is_open && extent < 1) op.config.at("newshape").refuse("extents, of which one may be -1");
    if (is_open) open_axis = shape.size();
    shape.push_back(is_open ? 1 : extent);
  }
  if (open_axis) shape[*open_axis] = op.x().size() / element_count(shape);
  return ops::reshape(op.x(), shape);
}

Tensor expand_operand(const Operands& op) {
  const std::vector<std::int64_t> named = op.integers("axis");
  Axes axes;
  axes.reserve(named.size());
  for (const std::int64_t axis : named) axes.push_back(op.axis(axis, op.x().rank() + named.size()));
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end())
    op.config.at("axis").refuse("axes that differ");
  Tensor x = op.x();
  for (const std::size_t axis : axes) x = ops::expand_dims(x, axis);
  return x;
}

// Unless it is named, the batch's axis stays even in a batch of one.
Tensor squeeze_operand(const Operands& op) {
  Axes axes = op.axes();
  if (!op.config.find("axis")) {
    std::erase_if(axes, [&](std::size_t axis) { return axis == 0 || op.x().shape()[axis] > 1; });
  }
  return ops::squeeze(op.x(), axes);
}

Tensor transpose_operand(const Operands& op) {
  Axes order = op.axes("axes");
  if (!op.config.find("axes")) std::ranges::reverse(order);
  return ops::permute(op.x(), order);
}

Tensor move_axes(const Operands& op) {
  const Axes sources = op.axes("source");
  const Axes places = op.axes("destination");
  if (sources.size() != places.size()) op.call.refuse("needs a place for each axis. Give them.");
  const Axes others = axes_other_than(op.x(), sources);
  const Axes other_places = axes_other_than(op.x(), places);
  Axes order(op.x().rank());
  for (std::size_t i = 0; i < sources.size(); ++i) order[places[i]] = sources[i];
  for (std::size_t i = 0; i < others.size(); ++i) order[other_places[i]] = others[i];
  return ops::permute(op.x(), order);
}

// With channels first, Keras's back ends disagree.
Tensor depth_to_space(const Operands& op) {
  const auto format = op.config.find("data_format");
  if (format && !format->is_text("channels_last")) format->refuse(R"("channels_last")");
  const std::uint64_t side = op.config.at("block_size").whole_number(1, 1 << 15);
  const Shape shape = op.x().shape();
  if (shape.size() != 4 || shape[3] % (side * side) != 0) {
    op.call.refuse(R"(takes images whose channels fill its blocks. Change "block_size".)");
  }
  const std::uint64_t channels = shape[3] / (side * side);
  const Tensor blocks = ops::reshape(op.x(), {shape[0], shape[1], shape[2], side, side, channels});
  return ops::reshape(ops::swap_axes(blocks, 2, 3),
                      {shape[0], shape[1] * side, shape[2] * side, channels});
}

// Each round doubles how many values a sum has.
Tensor running_sum(const Operands& op) {
  const auto [x, axis] = operand_and_axis(op);
  const std::uint64_t extent = x.shape()[axis];
  const Shape none(x.rank(), 0);
  Tensor sums = ops::as_float32(x);
  Shape shift = none;
  for (shift[axis] = 1; shift[axis] < extent; shift[axis] *= 2) {
    sums = sums + ops::pad(ops::slice(sums, axis, 0, extent - shift[axis]), shift, none);
  }
  return sums;
}

Tensor pad_operand(const Operands& op) {
  Tensor x = op.x();
  const JsonValue widths = op.config.at("pad_width");
  const auto pair_of = [](const JsonValue& value) {
    const std::vector<JsonValue> sides = value.is_list() ? value.items() : std::vector{value};
    if (sides.empty() || sides.size() > 2) value.refuse("the counts before and after an axis");
    return std::pair(sides.front().whole_number(0, kMostUnits),
                     sides.back().whole_number(0, kMostUnits));
  };
  const bool is_by_axis =
      widths.is_list() && !widths.items().empty() && widths.items()[0].is_list();
  const std::vector<JsonValue> pairs = is_by_axis ? widths.items() : std::vector{widths};
  if (pairs.size() != 1 && pairs.size() != x.rank())
    widths.refuse("a pair of counts for each axis");
  Shape before(x.rank());
  Shape after(x.rank());
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    std::tie(before[axis], after[axis]) = pair_of(pairs[axis % pairs.size()]);
  }

  if (const auto mode = op.config.find("mode"); mode && !mode->is_text("constant")) {
    if (!mode->is_text("reflect") && !mode->is_text("symmetric")) {
      mode->refuse(R"("constant", "reflect" or "symmetric")");
    }
    for (std::size_t axis = 0; axis < x.rank(); ++axis) {
      x = mirrored(x, axis, static_cast<std::int64_t>(before[axis]),
                   static_cast<std::int64_t>(after[axis]), mode->is_text("reflect") ? 1 : 0);
    }
    return x;
  }
  const Tensor padded = ops::pad(x, before, after);
  const auto filler = op.call.argument("constant_values");
  if (!filler || ops::constant_of(filler->tensor) == 0.0F) return padded;
  if (filler->tensor.rank() > 0 || is_integer(x.element())) {
    op.call.refuse("pads floats with one number, and integers with 0. Cast its input to float32.");
  }
  return ops::where(ops::pad(ops::fill(*x.graph, x.shape(), 1), before, after), padded,
                    filler->tensor);
}

Tensor tile_operand(const Operands& op) {
  const std::vector<std::int64_t> counts = op.integers("repeats");
  Tensor x = op.x();
  while (x.rank() < counts.size()) x = ops::expand_dims(x, 0);
  std::size_t axis = x.rank() - counts.size();
  for (const std::int64_t count : counts) {
    if (count < 1) op.config.at("repeats").refuse("1 or more for each axis");
    Shape shape = x.shape();
    shape[axis] = saturating_product(shape[axis], count);
    x = ops::reshape(ops::repeat(ops::expand_dims(x, axis), axis, count), shape);
    ++axis;
  }
  return x;
}

Tensor repeat_operand(const Operands& op) {
  const auto [x, axis] = operand_and_axis(op);
  return ops::repeat(x, axis, op.config.at("repeats").whole_number(1, kMostUnits));
}

Tensor roll_operand(const Operands& op) {
  const std::vector<std::int64_t> shifts = op.integers("shift");
  const std::vector<std::int64_t> axes = op.integers("axis");
  if (shifts.size() != 1 && shifts.size() != axes.size())
    op.config.at("shift").refuse("one for each axis");
  Tensor x = op.x();
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::size_t axis = op.axis(axes[i], x.rank());
    const std::int64_t cut = -shifts[i % shifts.size()] % extent_of(x, axis);
    if (cut == 0) continue;
    x = ops::concatenate(
        std::array{slice_along(x, axis, cut, std::nullopt), slice_along(x, axis, 0, cut)}, axis);
  }
  return x;
}

Tensor take_operand(const Operands& op) {
  const auto [x, axis] = operand_and_axis(op);
  const auto extent = static_cast<double>(x.shape()[axis]);
  const Value indices = op.named("indices");
  if (!is_whole(indices.dtype) || extent > 0x1p24) {
    op.call.refuse(
        "takes integers as indices, along an axis of at most 2^24. Cast them, or use Embedding.");
  }
  const Tensor ids =
      ops::where(ops::less(indices.tensor, 0), indices.tensor + extent, indices.tensor);
  op.call.trace.require_indices(ids, x.shape()[axis]);
  return take_along(x, axis, ids);
}

std::vector<Tensor> split_operand(const Operands& op) {
  const std::size_t axis = op.axis(0);
  const std::int64_t extent = extent_of(op.x(), axis);
  std::vector<std::int64_t> cuts = op.integers("indices_or_sections");
  if (!op.config.at("indices_or_sections").is_list()) {
    const std::int64_t sections = cuts[0];
    if (sections < 1 || sections > 65536 || extent % sections != 0) {
      op.call.refuse(fmt::format("cannot split {} values into {} equal parts. Change either.",
                                 extent, sections));
    }
    cuts.clear();
    for (std::int64_t part = 1; part < sections; ++part) cuts.push_back(extent / sections * part);
  }
  cuts.push_back(extent);
  std::vector<Tensor> parts;
  parts.reserve(cuts.size());
  for (std::size_t i = 0; i < cuts.size(); ++i) {
    parts.push_back(slice_along(op.x(), axis, i > 0 ? cuts[i - 1] : 0, cuts[i]));
  }
  return parts;
}

}  // namespace stoker::trainer
