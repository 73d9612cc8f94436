#include "trainer/keras/layers/windows.hpp"

#include <fmt/core.h>

#include "common/text.hpp"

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

}  // namespace

Shape parse_extents(const JsonValue& value, std::size_t axes) {
  if (!value.is_list()) return Shape(axes, value.whole_number(1, kLargestExtent));
  Shape extents;
  for (const JsonValue& item : value.items())
    extents.push_back(item.whole_number(1, kLargestExtent));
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

void require_channels_last(LayerOptions& options) {
  options.require_default("data_format", R"("channels_last")");
}

std::vector<WindowAxis> place_window(const LayerCall& call, const WindowOptions& options,
                                     Tensor x) {
  std::vector<WindowAxis> axes;
  while (axes.size() < options.size.size())
    axes.push_back(place_axis(call, options, sample_shape(x), axes.size()));
  return axes;
}

}  // namespace stoker::trainer
