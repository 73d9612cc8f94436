#pragma once

#include <cuda_runtime_api.h>

#include "trainer/device/backend.hpp"

namespace stoker::trainer {

// What `calls` queue on the stream, as one CUDA graph. Null if CUDA or a library refuses, and then
// the stream is as it was.
std::unique_ptr<Recording> capture_graph(cudaStream_t stream, const std::function<void()>& calls);

}  // namespace stoker::trainer
