#pragma once

#include <cuda_runtime_api.h>

namespace stand_in {

// Returns `error`, and keeps it for cudaGetLastError().
cudaError_t fail_with(cudaError_t error);

}  // namespace stand_in
