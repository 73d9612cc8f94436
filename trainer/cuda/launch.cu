#include <algorithm>

#include "trainer/cuda/launch.hpp"

namespace stoker::trainer {
namespace {

constexpr unsigned kBlockThreads = 256;
constexpr std::size_t kMostBlocks = 8192;

unsigned blocks_for(std::size_t count, std::size_t most) {
  const std::size_t blocks = (count + kBlockThreads - 1) / kBlockThreads;
  return static_cast<unsigned>(std::clamp<std::size_t>(blocks, 1, most));
}

__device__ std::size_t first_index() {
  return std::size_t{blockIdx.x} * kBlockThreads + threadIdx.x;
}

__device__ std::size_t grid_threads() {
  return std::size_t{gridDim.x} * kBlockThreads;
}

template <typename K>
__global__ void run_each(K kernel) {
  for (std::size_t i = first_index(); i < kernel.count; i += grid_threads()) kernel(i);
}

// A tree and no atomics, so the order of the additions is fixed.
template <typename K>
__global__ void sum_each_block(K kernel, float* block_totals) {
  __shared__ float totals[kBlockThreads];
  float own = 0;
  for (std::size_t i = first_index(); i < kernel.count; i += grid_threads()) own += kernel(i);
  totals[threadIdx.x] = own;
  for (unsigned half = kBlockThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) totals[threadIdx.x] += totals[threadIdx.x + half];
  }
  if (threadIdx.x == 0) block_totals[blockIdx.x] = totals[0];
}

struct ReadValues {
  std::size_t count;
  const float* values;

  __device__ float operator()(std::size_t i) const { return values[i]; }
};

template <typename K>
void launch_each(const K& kernel, cudaStream_t stream) {
  run_each<<<blocks_for(kernel.count, kMostBlocks), kBlockThreads, 0, stream>>>(kernel);
}

template <typename K>
void launch_tree(const K& kernel, float* partial_sums, float* total, cudaStream_t stream) {
  const unsigned blocks = blocks_for(kernel.count, kPartialSumCount);
  sum_each_block<<<blocks, kBlockThreads, 0, stream>>>(kernel, blocks == 1 ? total : partial_sums);
  if (blocks > 1) {
    sum_each_block<<<1, kBlockThreads, 0, stream>>>(ReadValues{blocks, partial_sums}, total);
  }
}

}  // namespace

cudaError_t launch(const Kernel& kernel, cudaStream_t stream) {
  std::visit([&](const auto& chosen) { launch_each(chosen, stream); }, kernel);
  return cudaGetLastError();
}

cudaError_t launch_sum(const SumKernel& kernel, float* partial_sums, float* total,
                       cudaStream_t stream) {
  std::visit([&](const auto& chosen) { launch_tree(chosen, partial_sums, total, stream); }, kernel);
  return cudaGetLastError();
}

}  // namespace stoker::trainer
