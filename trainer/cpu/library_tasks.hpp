// The tasks whose arithmetic is oneDNN's. For bfloat16 they throw a dnnl::error if it has no way.
#pragma once

#include "trainer/device/backend.hpp"

namespace stoker::trainer {

std::unique_ptr<Task> make_cpu_task(const Convolution& convolution, Element element);

std::unique_ptr<Task> make_cpu_task(const MatrixProduct& product, Element element);

void multiply_on_cpu(const MatrixProduct& product, const float* a, const float* b, float* c);

}  // namespace stoker::trainer
