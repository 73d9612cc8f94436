// Convolutions and poolings with their gradients, over values whose sums are exact.
#pragma once

#include "tests/unit/trainer/reference/computation.hpp"

namespace stoker::trainer {

struct WindowCase {
  std::vector<WindowAxis> axes;
  std::size_t channels = 1;
  std::size_t filters = 1;
  std::size_t groups = 1;
  std::size_t samples = 3;

  // As its initializer.
  std::string text() const;
};

enum class ConvolutionKind : std::uint8_t { kBare, kBiased, kRectified, kTransposed };

// Small, with Keras's paddings. A pooling's has no dilation, and is never causal.
WindowCase random_window(Computation& computation, bool is_for_pooling);

// A transposed one has no groups.
void add_convolution(Computation& computation, const WindowCase& shape, ConvolutionKind kind,
                     Element element);
// Of negative values, so that padding with zeros would win, and of few, so that maxima tie.
void add_pooling(Computation& computation, const WindowCase& shape, PoolingKind kind,
                 Element element);

}  // namespace stoker::trainer
