// The tasks of all steps but a MapKernel. Their context outlives them.
#pragma once

#include "trainer/cuda/cuda_context.hpp"
#include "trainer/device/backend.hpp"

namespace stoker::trainer {

std::unique_ptr<Task> make_cuda_task(CudaContext& context, const MatrixProduct& product,
                                     Element element);
// Throws an Error if cuDNN has no way to do it.
std::unique_ptr<Task> make_cuda_task(CudaContext& context, const Convolution& convolution,
                                     Element element);
std::unique_ptr<Task> make_cuda_task(CudaContext& context, const Pooling& pooling, Element element);
std::unique_ptr<Task> make_cuda_task(CudaContext& context, const Gather& gather);
// Null for a cell that cuDNN lacks.
std::unique_ptr<Task> make_cuda_task(CudaContext& context, const Recurrence& recurrence);

void multiply_on_gpu(const CudaContext& context, const MatrixProduct& product, const float* a,
                     const float* b, float* c);

}  // namespace stoker::trainer
