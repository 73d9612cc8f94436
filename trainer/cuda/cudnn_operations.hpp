// The operations that cuDNN's classic calls do.
#pragma once

#include <memory>

#include "trainer/cuda/cudnn_context.hpp"
#include "trainer/device/backend.hpp"

namespace stoker::trainer {

std::unique_ptr<Convolution> make_cudnn_convolution(CudnnContext& context,
                                                    const ConvolutionShape& shape);
std::unique_ptr<Normalization> make_cudnn_normalization(CudnnContext& context,
                                                        const NormalizationShape& shape);

}  // namespace stoker::trainer
