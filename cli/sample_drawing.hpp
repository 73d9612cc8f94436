// One field of one sample as a piece of SVG, whose size has a bound whatever the sample's.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "common/spec/dtype.hpp"

namespace stoker {

inline constexpr int kDrawingWidth = 160;

struct SampleValues {
  std::span<const std::byte> bytes;
  DType dtype;
  Shape shape;
  const std::vector<std::string>* classes = nullptr;
};

// It starts at (0, 0).
struct Drawing {
  std::string svg;
  int height = 0;
};

// A few values as text, a series as curves, and anything larger as a picture of its middle slice.
Drawing draw_sample(const SampleValues& sample);

// Its end, if it is wider than `columns`.
std::string shortened(std::string_view text, std::size_t columns);

}  // namespace stoker
