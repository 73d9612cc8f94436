#include "trainer/keras/layers/windows.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/text.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {
namespace {

constexpr std::uint64_t kLargestExtent = 1 << 24;

WindowAxis place_axis(const LayerCall& call, const WindowOptions& options, const Shape& input,
                      std::size_t index) {
  WindowAxis axis{.input = input[index],
                  .size = options.size[index],
                  .stride = options.strides[index],
                  .dilation = options.dilation[index]};
  if (options.padding == Padding::kValid) {
    if (axis.reach() > axis.input) {
      call.refuse(
          fmt::format("has a window of {}, which does not fit its input of {}. Shrink it, or use "
                      R"("padding": "same".)",
                      axis.reach(), format_shape(input)));
    }
    axis.output = (axis.input - axis.reach()) / axis.stride + 1;
    return axis;
  }
  axis.output = (axis.input - 1) / axis.stride + 1;
  // "same" puts an odd one at the end.
  axis.pad_before = options.padding == Padding::kCausal ? axis.reach() - 1 : axis.pad_after() / 2;
  return axis;
}

// Keras spreads the input out by the stride, pads it, and slides the kernel over that.
WindowAxis place_transposed_axis(WindowAxis axis, Padding padding,
                                 std::optional<std::size_t> extra) {
  const std::size_t reach = axis.reach();
  std::size_t added = 2 * (reach - 1) + extra.value_or(std::max(reach, axis.stride) - reach);
  if (padding == Padding::kSame) added = reach + (extra ? reach % 2 + *extra : axis.stride) - 2;
  axis.pad_before = reach - 1 - std::min((added + 1) / 2, reach - 1);
  axis.input = (axis.output - 1) * axis.stride + 2 + added - reach;
  return axis;
}

}  // namespace

Shape parse_extents(const JsonValue& value, std::size_t axes, std::uint64_t least) {
  if (!value.is_list()) return Shape(axes, value.whole_number(least, kLargestExtent));
  Shape extents;
  for (const JsonValue& item : value.items())
    extents.push_back(item.whole_number(least, kLargestExtent));
  if (extents.size() != axes) value.refuse(fmt::format("a whole number, or a list of {}", axes));
  return extents;
}

Shape parse_extents(LayerOptions& options, std::string_view key, const Shape& fallback) {
  const auto value = options.find(key);
  return value ? parse_extents(*value, fallback.size()) : fallback;
}

Padding parse_padding(LayerOptions& options, bool allow_causal) {
  const auto value = options.find("padding");
  if (!value || value->is_text("valid")) return Padding::kValid;
  if (value->is_text("same")) return Padding::kSame;
  if (allow_causal && value->is_text("causal")) return Padding::kCausal;
  value->refuse(allow_causal ? R"("valid", "same" or "causal")" : R"("valid" or "same")");
}

DataFormat::DataFormat(LayerOptions& options) {
  const auto given = options.find("data_format");
  channels_first_ = given && given->is_text("channels_first");
  if (given && !channels_first_ && !given->is_text("channels_last")) {
    given->refuse(R"("channels_last" or "channels_first")");
  }
}

Tensor DataFormat::to_channels_last(Tensor x) const {
  if (!channels_first_ || x.rank() < 3) return x;
  Axes order = ops::all_axes(x);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return ops::permute(x, order);
}

Tensor DataFormat::from_channels_last(Tensor x) const {
  if (!channels_first_ || x.rank() < 3) return x;
  Axes order = ops::all_axes(x);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return ops::permute(x, order);
}

std::vector<WindowAxis> place_window(const LayerCall& call, const WindowOptions& options,
                                     Tensor x) {
  std::vector<WindowAxis> axes;
  while (axes.size() < options.size.size())
    axes.push_back(place_axis(call, options, sample_shape(x), axes.size()));
  return axes;
}

std::vector<WindowAxis> place_transposed_window(const WindowOptions& options,
                                                const std::optional<Shape>& output_padding,
                                                Tensor x) {
  std::vector<WindowAxis> axes;
  for (std::size_t i = 0; i < options.size.size(); ++i) {
    const WindowAxis axis{.output = x.shape()[i + 1],
                          .size = options.size[i],
                          .stride = options.strides[i],
                          .dilation = options.dilation[i]};
    const auto extra = output_padding ? std::optional((*output_padding)[i]) : std::nullopt;
    axes.push_back(place_transposed_axis(axis, options.padding, extra));
  }
  return axes;
}

}  // namespace stoker::trainer
