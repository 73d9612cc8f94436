#pragma once

#include <cuda_runtime_api.h>

#include <type_traits>

// A block's shared memory, which has the size that its launch asks for.
extern __shared__ float4 block_memory[];

namespace stoker::trainer {

struct Grid {
  dim3 blocks;
  unsigned threads;
  std::size_t shared_bytes = 0;
};

inline unsigned blocks_for(std::size_t count, std::size_t each) {
  return static_cast<unsigned>((count + each - 1) / each);
}

// Not <<<>>>, so that any C++ compiler can read the kernels' files.
template <typename... Parameters>
cudaError_t start_grid(void (*kernel)(Parameters...), const Grid& grid, cudaStream_t stream,
                       std::decay_t<Parameters>... arguments) {
  void* addresses[] = {&arguments...};
  static_cast<void>(cudaLaunchKernel(kernel, grid.blocks, dim3(grid.threads), addresses,
                                     grid.shared_bytes, stream));
  return cudaGetLastError();
}

}  // namespace stoker::trainer
