// The geometry of a convolution or a pooling. Data is (samples, layers, rows, columns, channels),
// as in Keras. An image has one layer, and a sequence also one row.
#pragma once

#include "trainer/graph/portable.hpp"

namespace stoker::trainer {

struct WindowAxis {
  std::size_t input = 1;
  std::size_t output = 1;
  std::size_t size = 1;
  std::size_t stride = 1;
  std::size_t dilation = 1;
  std::size_t pad_before = 0;

  STOKER_PORTABLE std::size_t reach() const { return (size - 1) * dilation + 1; }
  STOKER_PORTABLE std::size_t pad_after() const {
    const std::size_t end = (output - 1) * stride + reach();
    return end > pad_before + input ? end - pad_before - input : 0;
  }
  bool is_idle() const { return input == 1 && output == 1 && size == 1; }
};

struct Window {
  WindowAxis axes[3];

  STOKER_PORTABLE std::size_t input_positions() const {
    return axes[0].input * axes[1].input * axes[2].input;
  }
  STOKER_PORTABLE std::size_t output_positions() const {
    return axes[0].output * axes[1].output * axes[2].output;
  }
  STOKER_PORTABLE std::size_t taps() const { return axes[0].size * axes[1].size * axes[2].size; }
};

}  // namespace stoker::trainer
