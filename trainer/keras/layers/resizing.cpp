// Layers that pad, crop or resize the axes between the batch and the channels.
#include "trainer/keras/layers/resizing.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "common/text.hpp"
#include "trainer/keras/layer_classes.hpp"
#include "trainer/keras/layers/axes.hpp"
#include "trainer/keras/layers/windows.hpp"
#include "trainer/ops/views.hpp"

namespace stoker::trainer {
namespace {

// For every axis of the input.
struct Margins {
  Shape before;
  Shape after;
};

// One number for all ends, or for each axis a number or a pair. In one dimension, just the pair.
Margins parse_margins(LayerOptions& options, std::string_view key, std::size_t axes,
                      DataFormat format, std::uint64_t fallback) {
  const auto given = options.find(key);
  if (options.has_null(key)) options.refuse(key);
  const bool is_by_axis = given && given->is_list() && axes > 1;
  if (is_by_axis && given->items().size() != axes) {
    given->refuse(fmt::format("a whole number, or a list of {} numbers or pairs", axes));
  }
  Margins margins{Shape(axes + 2, 0), Shape(axes + 2, 0)};
  for (std::size_t i = 0; i < axes; ++i) {
    const Shape pair =
        given ? parse_extents(is_by_axis ? given->items()[i] : *given, 2, 0) : Shape(2, fallback);
    margins.before[format.first_spatial_axis() + i] = pair[0];
    margins.after[format.first_spatial_axis() + i] = pair[1];
  }
  return margins;
}

template <std::size_t kAxes>
LayerRecipe parse_zero_padding(LayerOptions& options) {
  const Margins margins = parse_margins(options, "padding", kAxes, DataFormat(options), 1);
  return [=](const LayerCall& call) {
    return ops::pad(call.input(kAxes + 1), margins.before, margins.after);
  };
}

template <std::size_t kAxes>
LayerRecipe parse_cropping(LayerOptions& options) {
  const DataFormat format = kAxes > 1 ? DataFormat(options) : DataFormat();
  // Keras's defaults are that uneven.
  const Margins margins = parse_margins(options, "cropping", kAxes, format, kAxes == 2 ? 0 : 1);
  return [=](const LayerCall& call) {
    const Tensor x = call.input(kAxes + 1);
    Shape shape = x.shape();
    Box box(x.rank());
    for (std::size_t axis = 0; axis < x.rank(); ++axis) {
      const std::uint64_t cut = margins.before[axis] + margins.after[axis];
      if (cut >= shape[axis]) {
        call.refuse(fmt::format(R"(leaves nothing of samples of {}. Lower "cropping".)",
                                format_shape(sample_shape(x))));
      }
      shape[axis] -= cut;
      box[axis].start = static_cast<std::int64_t>(margins.before[axis]);
    }
    return ops::slice(x, box, shape);
  };
}

// All axes at once, so that it is one pass.
Tensor repeat_along(Tensor x, std::size_t first_axis, const Shape& factors) {
  Shape spaced = x.shape();
  Shape spread = x.shape();
  Shape shape = x.shape();
  for (std::size_t i = factors.size(); i-- > 0;) {
    const auto place = static_cast<std::ptrdiff_t>(first_axis + i + 1);
    spaced.insert(spaced.begin() + place, 1);
    spread.insert(spread.begin() + place, factors[i]);
    shape[first_axis + i] *= factors[i];
  }
  return ops::reshape(ops::broadcast(ops::reshape(x, spaced), spread), shape);
}

// Pixels have their values at their centres, and those at the ends go on to the edge.
Tensor interpolate_along(Tensor x, std::size_t axis, std::uint64_t factor) {
  if (factor == 1) return x;
  Shape shape = x.shape();
  const std::uint64_t extent = shape[axis];
  const Tensor last = ops::slice(x, axis, static_cast<std::int64_t>(extent) - 1, 1);
  const Tensor edged = ops::concatenate(std::array{ops::slice(x, axis, 0, 1), x, last}, axis);
  const auto shifted = [&](std::int64_t start) {
    return ops::expand_dims(ops::slice(edged, axis, start, extent), axis + 1);
  };
  Shape phases(x.rank() + 1, 1);
  phases[axis + 1] = factor;
  const Tensor phase = ops::count_along(ops::fill(*x.graph, phases, 0), axis + 1);
  const Tensor offset = (phase + 0.5) / static_cast<double>(factor) - 0.5;
  Tensor mixed = shifted(1) * (1 - ops::abs(offset));
  mixed = ops::multiply_add(shifted(0), ops::relu(-offset), mixed);
  mixed = ops::multiply_add(shifted(2), ops::relu(offset), mixed);
  shape[axis] *= factor;
  return ops::reshape(mixed, shape);
}

bool parse_is_bilinear(LayerOptions& options, bool fallback) {
  const auto method = options.find("interpolation");
  if (!method) return fallback;
  if (!method->is_text("bilinear") && !method->is_text("nearest")) options.refuse("interpolation");
  return method->is_text("bilinear");
}

template <std::size_t kAxes>
LayerRecipe parse_up_sampling(LayerOptions& options) {
  const std::size_t first = (kAxes > 1 ? DataFormat(options) : DataFormat()).first_spatial_axis();
  const Shape factors = parse_extents(options, "size", Shape(kAxes, 2));
  const bool is_bilinear = kAxes == 2 && parse_is_bilinear(options, false);
  return [=](const LayerCall& call) {
    Tensor x = call.input(kAxes + 1);
    if (!is_bilinear) return repeat_along(x, first, factors);
    for (std::size_t i = 0; i < kAxes; ++i) x = interpolate_along(x, first + i, factors[i]);
    return x;
  };
}

constexpr std::uint64_t kLongestSide = 1 << 16;

// As interpolate_along(), but by any ratio.
Tensor resize_along(Tensor x, std::size_t axis, std::uint64_t extent, bool is_bilinear) {
  const std::uint64_t given = x.shape()[axis];
  if (given == extent) return x;
  if (given > kLongestSide) ops::refuse(*x.graph, "takes sides of at most 65,536. Crop them.");
  std::vector<float> lows(extent);
  std::vector<float> highs(extent);
  std::vector<float> shares(extent);
  const auto last = static_cast<double>(given - 1);
  for (std::uint64_t i = 0; i < extent; ++i) {
    const double centre =
        static_cast<double>((2 * i + 1) * given) / static_cast<double>(2 * extent);
    const double place = is_bilinear ? std::clamp(centre - 0.5, 0.0, last) : centre;
    lows[i] = static_cast<float>(std::floor(place));
    highs[i] = static_cast<float>(std::ceil(place));
    shares[i] = static_cast<float>(place - std::floor(place));
  }
  const Tensor low = take_along(x, axis, ops::table(*x.graph, {extent}, lows));
  if (!is_bilinear) return low;
  const Tensor high = take_along(x, axis, ops::table(*x.graph, {extent}, highs));
  return ops::multiply_add(high - low, ops::table(*x.graph, spread_along(low, {axis}), shares),
                           low);
}

LayerRecipe parse_resizing(LayerOptions& options) {
  const Shape sides = options.kind->is_operation() ? parse_extents(options.at("size"), 2)
                                                   : Shape{options.at("height").whole_number(1),
                                                           options.at("width").whole_number(1)};
  const bool is_bilinear = parse_is_bilinear(options, true);
  for (const char* key : {"antialias", "crop_to_aspect_ratio", "pad_to_aspect_ratio"}) {
    options.require_default(key, "false");
  }
  for (const char* key : {"fill_mode", "fill_value"}) options.skip(key);  // for that padding
  return [=, first = DataFormat(options).first_spatial_axis()](const LayerCall& call) {
    const auto images = call.argument("images");
    Tensor x = images ? images->tensor : call.any_input();
    if (x.rank() != 4 || is_integer(x.element()) || std::ranges::max(sides) > kLongestSide) {
      call.refuse("takes images of floats, and gives sides of at most 65,536. Change either.");
    }
    for (std::size_t i = 0; i < 2; ++i) x = resize_along(x, first + i, sides[i], is_bilinear);
    return x;
  };
}

}  // namespace

LayerClass resize_operation() {
  return {"Resize", "operation", parse_resizing, 0, "images", "keras.src.ops.image"};
}

LayerFamily resizing_layers() {
  static constexpr auto kClasses = std::to_array<LayerClass>({
      {"ZeroPadding1D", "zero_padding1d", parse_zero_padding<1>, kKeepsIntegers},
      {"ZeroPadding2D", "zero_padding2d", parse_zero_padding<2>, kKeepsIntegers},
      {"ZeroPadding3D", "zero_padding3d", parse_zero_padding<3>, kKeepsIntegers},
      {"Cropping1D", "cropping1d", parse_cropping<1>, kKeepsIntegers},
      {"Cropping2D", "cropping2d", parse_cropping<2>, kKeepsIntegers},
      {"Cropping3D", "cropping3d", parse_cropping<3>, kKeepsIntegers},
      {"UpSampling1D", "up_sampling1d", parse_up_sampling<1>},
      {"UpSampling2D", "up_sampling2d", parse_up_sampling<2>},
      {"UpSampling3D", "up_sampling3d", parse_up_sampling<3>},
      {"Resizing", "resizing", parse_resizing},
  });
  return kClasses;
}

}  // namespace stoker::trainer
