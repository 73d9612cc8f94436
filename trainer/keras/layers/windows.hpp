// The options that convolution and pooling layers share.
#pragma once

#include <cstdint>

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
Shape parse_extents(const JsonValue& value, std::size_t axes);
Shape parse_extents(LayerOptions& options, std::string_view key, const Shape& fallback);

Padding parse_padding(LayerOptions& options, bool allow_causal);
void require_channels_last(LayerOptions& options);

// Over the axes of `x` between the batch and the channels.
std::vector<WindowAxis> place_window(const LayerCall& call, const WindowOptions& options, Tensor x);

}  // namespace stoker::trainer
