// The geometry of a convolution or a pooling. Images are (samples, rows, columns, channels), as in
// Keras, and a sequence is an image of one row.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace stoker::trainer {

struct WindowAxis {
  std::size_t input = 1;
  std::size_t output = 1;
  std::size_t size = 1;
  std::size_t stride = 1;
  std::size_t dilation = 1;
  std::size_t pad_before = 0;

  std::size_t reach() const { return (size - 1) * dilation + 1; }
  std::size_t pad_after() const {
    const std::size_t end = (output - 1) * stride + reach();
    return end - std::min(end, pad_before + input);
  }
};

struct Window {
  std::size_t channels = 1;
  WindowAxis rows;
  WindowAxis columns;

  std::size_t input_positions() const { return rows.input * columns.input; }
  std::size_t output_positions() const { return rows.output * columns.output; }
};

enum class PoolingKind : std::uint8_t { kMax, kAverage };

}  // namespace stoker::trainer
