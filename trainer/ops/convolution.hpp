// Convolution and pooling of (samples, one to three axes, channels). Each takes a WindowAxis for
// each of those axes, with every number filled in.
#pragma once

#include <optional>
#include <span>

#include "trainer/graph/graph.hpp"

namespace stoker::trainer::ops {

// `kernel` is (window, channels / groups, filters), and so tells the groups. Inside a convolution,
// a bias and a ReLU cost no pass over memory. Unlike relu(), a library's may turn a NaN into 0.
Tensor convolve(Tensor x, Tensor kernel, std::span<const WindowAxis> axes,
                std::optional<Tensor> bias = std::nullopt, bool rectify = false);

// The gradient of that convolution's input, if `x` were its output's. So `x` has each axis's
// `output` and the kernel's filters, and the result has each `input` and the kernel's channels.
// Less than a stride of the input may lie past the last window.
Tensor convolve_transposed(Tensor x, Tensor kernel, std::span<const WindowAxis> axes);

Tensor pool(Tensor x, PoolingKind kind, std::span<const WindowAxis> axes);

}  // namespace stoker::trainer::ops
