// The options that convolution and pooling layers share.
#pragma once

#include <cstdint>
#include <optional>

#include "trainer/keras/layer.hpp"

namespace stoker::trainer {

enum class Padding : std::uint8_t { kValid, kSame, kCausal };

// Each shape has one number for each axis that the window slides along.
struct WindowOptions {
  Shape size;
  Shape strides;
  Shape dilation;
  Padding padding;
};

// A whole number, or a list of `axes` of them.
Shape parse_extents(const JsonValue& value, std::size_t axes, std::uint64_t least = 1);
Shape parse_extents(LayerOptions& options, std::string_view key, const Shape& fallback);

Padding parse_padding(LayerOptions& options, bool allow_causal);

// A layer's "data_format". Operations take channels last.
class DataFormat {
 public:
  DataFormat() = default;
  explicit DataFormat(LayerOptions& options);

  std::size_t first_spatial_axis() const { return channels_first_ ? 2 : 1; }
  Tensor to_channels_last(Tensor x) const;
  Tensor from_channels_last(Tensor x) const;

 private:
  bool channels_first_ = false;
};

// Over the axes of `x` between the batch and the channels.
std::vector<WindowAxis> place_window(const LayerCall& call, const WindowOptions& options, Tensor x);
// The window of the convolution that a transposed one is the gradient of.
std::vector<WindowAxis> place_transposed_window(const WindowOptions& options,
                                                const std::optional<Shape>& output_padding,
                                                Tensor x);

}  // namespace stoker::trainer
