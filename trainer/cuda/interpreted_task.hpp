#pragma once

#include <cuda_runtime_api.h>

#include "trainer/device/backend.hpp"

namespace stoker::trainer {

// One launch, or two if its folds are done in slices. The order of its additions depends only on
// the kernel, and not on the GPU.
std::unique_ptr<Task> make_interpreted_task(cudaStream_t stream, const MapKernel& kernel);

}  // namespace stoker::trainer
