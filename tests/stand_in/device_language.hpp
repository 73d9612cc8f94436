// What nvcc adds to C++. The build includes this before the kernels' files, for g++.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <tuple>
#include <utility>

// Blocks run one after another, so one array in grid.cpp is the shared memory of them all.
#undef __shared__
#define __shared__
// All threads read one copy of such a parameter.
#undef __grid_constant__
#define __grid_constant__ &  // NOLINT(bugprone-macro-parentheses)
#undef __launch_bounds__
#define __launch_bounds__(threads)

inline uint3 threadIdx;
inline uint3 blockIdx;
// NOLINTBEGIN(bugprone-throwing-static-initialization): NVIDIA's constructor only lacks noexcept
inline dim3 blockDim;
inline dim3 gridDim;
// NOLINTEND(bugprone-throwing-static-initialization)

void __syncthreads();

namespace stand_in {

cudaError_t launch_grid(dim3 grid, dim3 block, std::size_t shared_bytes, cudaStream_t stream,
                        std::function<void()> thread);

}  // namespace stand_in

template <typename... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void** arguments,
                             std::size_t shared_bytes, cudaStream_t stream) {
  static_assert((sizeof(Parameters) + ...) <= 4096);
  const auto copies = [&]<std::size_t... kPlaces>(std::index_sequence<kPlaces...>) {
    return std::tuple(*static_cast<std::decay_t<Parameters>*>(arguments[kPlaces])...);
  }(std::index_sequence_for<Parameters...>());
  return stand_in::launch_grid(grid, block, shared_bytes, stream,
                               [=] { std::apply(kernel, copies); });
}
