// Queues kernels on a stream. Behind this header is the only code that nvcc compiles.
#pragma once

#include <cuda_runtime_api.h>

#include "trainer/device/kernels.hpp"

namespace stoker::trainer {

inline constexpr std::size_t kPartialSumCount = 16384;

[[nodiscard]] cudaError_t launch(const Kernel& kernel, cudaStream_t stream);

// `partial_sums` is room on the device for kPartialSumCount floats.
[[nodiscard]] cudaError_t launch_sum(const SumKernel& kernel, float* partial_sums, float* total,
                                     cudaStream_t stream);

[[nodiscard]] cudaError_t launch_column_sums(const ColumnKernel& kernel, float* partial_sums,
                                             float* firsts, float* seconds, cudaStream_t stream);

}  // namespace stoker::trainer
