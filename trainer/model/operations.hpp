// The operations of dense, convolutional and joining layers. Sizes are those of one sample.
#pragma once

#include <vector>

#include "trainer/model/operation.hpp"

namespace stoker::trainer {

// Inputs: rows of `width` values, a kernel, and perhaps a bias.
OperationFactory dense_operation(std::size_t rows, std::size_t width, std::size_t units);

// Inputs: images, a kernel, and a bias if the shape has one. It ignores the shape's `samples`.
OperationFactory convolution_operation(const ConvolutionShape& shape);

// A row's values lie `stride` apart.
OperationFactory softmax_operation(std::size_t rows, std::size_t width, std::size_t stride);

// Input i has rows of widths[i] values, and the output has them side by side.
OperationFactory concatenate_operation(std::size_t rows, const std::vector<std::size_t>& widths);

}  // namespace stoker::trainer
