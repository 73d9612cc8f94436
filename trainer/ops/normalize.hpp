#pragma once

#include "trainer/ops/map.hpp"
#include "trainer/ops/views.hpp"

namespace stoker::trainer::ops {

// No gradient passes the mean and the variance themselves; the output's allows for them.
struct Normalized {
  Tensor output;
  Tensor mean;
  Tensor variance;
};

// (x - mean) / sqrt(variance + epsilon) * scale + offset, by the moments along `axes`: batch, layer
// and group norm. Each direction takes two passes over the data.
Normalized normalize(Tensor x, const Axes& axes, double epsilon, const Term& scale = 1,
                     const Term& offset = 0);

}  // namespace stoker::trainer::ops
