// The operations that oneDNN does.
#pragma once

#include <memory>
#include <string>

#include "trainer/device/backend.hpp"

namespace stoker::trainer {

std::string dnnl_version_text();
void multiply_with_dnnl(const MatrixProduct& product, const float* a, const float* b, float* c);
std::unique_ptr<Convolution> make_dnnl_convolution(const ConvolutionShape& shape);
std::unique_ptr<Pooling> make_dnnl_pooling(const PoolingShape& shape);

}  // namespace stoker::trainer
