#include <algorithm>

#include "trainer/cuda/launch.hpp"

namespace stoker::trainer {
namespace {

constexpr unsigned kBlockThreads = 256;
constexpr unsigned kBlockColumns = 8;  // one 32-byte sector
constexpr unsigned kBlockRows = kBlockThreads / kBlockColumns;
constexpr std::size_t kLeastRowsPerThread = 8;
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

template <typename K>
__global__ void run_each_cell(K kernel) {
  const std::size_t cells = kernel.count * kernel.width;
  for (std::size_t i = first_index(); i < cells; i += grid_threads()) {
    kernel(i / kernel.width, i % kernel.width);
  }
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

// A block takes kBlockColumns neighbouring columns, whose values in a row are read together. The
// grid's rows share out the kernel's, and each writes a row of totals.
template <typename K>
__global__ void sum_each_column(K kernel, float* firsts, float* seconds) {
  __shared__ FloatPair totals[kBlockThreads];
  const std::size_t column = std::size_t{blockIdx.x} * kBlockColumns + threadIdx.x % kBlockColumns;
  FloatPair own{0, 0};
  for (std::size_t row = blockIdx.y * kBlockRows + threadIdx.x / kBlockColumns;
       column < kernel.width && row < kernel.count; row += gridDim.y * kBlockRows) {
    const FloatPair term = kernel(row, column);
    own = {own.first + term.first, own.second + term.second};
  }
  totals[threadIdx.x] = own;
  for (unsigned half = kBlockThreads / 2; half >= kBlockColumns; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) {
      totals[threadIdx.x].first += totals[threadIdx.x + half].first;
      totals[threadIdx.x].second += totals[threadIdx.x + half].second;
    }
  }
  if (threadIdx.x >= kBlockColumns || column >= kernel.width) return;
  const std::size_t place = blockIdx.y * kernel.width + column;
  firsts[place] = totals[threadIdx.x].first;
  if (seconds != nullptr) seconds[place] = totals[threadIdx.x].second;
}

struct ReadValues {
  std::size_t count;
  const float* values;

  __device__ float operator()(std::size_t i) const { return values[i]; }
};

struct ReadPairs {
  std::size_t count;
  std::size_t width;
  const float* firsts;
  const float* seconds;

  __device__ FloatPair operator()(std::size_t row, std::size_t column) const {
    return {firsts[row * width + column], seconds[row * width + column]};
  }
};

// Not <<<>>>, so that any C++ compiler can read this file. A failure shows in cudaGetLastError().
template <typename... Parameters>
void start(void (*function)(Parameters...), dim3 grid, cudaStream_t stream,
           Parameters... arguments) {
  void* addresses[] = {&arguments...};
  static_cast<void>(cudaLaunchKernel(function, grid, dim3(kBlockThreads), addresses, 0, stream));
}

template <typename K>
void launch_each(const K& kernel, cudaStream_t stream) {
  if constexpr (kTakesColumns<K>) {
    start(run_each_cell<K>, blocks_for(kernel.count * kernel.width, kMostBlocks), stream, kernel);
  } else {
    start(run_each<K>, blocks_for(kernel.count, kMostBlocks), stream, kernel);
  }
}

template <typename K>
void launch_columns(const K& kernel, float* partial_sums, float* firsts, float* seconds,
                    cudaStream_t stream) {
  const auto blocks = static_cast<unsigned>((kernel.width + kBlockColumns - 1) / kBlockColumns);
  // Few columns would leave most of the GPU idle, so their rows are summed in slices first.
  constexpr std::size_t kPartialPairs = kPartialSumCount / 2;
  const auto slices = static_cast<unsigned>(
      std::min(kernel.count / (kBlockRows * kLeastRowsPerThread),
               kPartialPairs / std::max<std::size_t>(kernel.width, kBlockColumns)));
  if (slices <= 1) return start(sum_each_column<K>, blocks, stream, kernel, firsts, seconds);
  float* partial_seconds = partial_sums + kPartialPairs;
  start(sum_each_column<K>, dim3(blocks, slices), stream, kernel, partial_sums, partial_seconds);
  start(sum_each_column<ReadPairs>, blocks, stream,
        ReadPairs{slices, kernel.width, partial_sums, partial_seconds}, firsts, seconds);
}

template <typename K>
void launch_tree(const K& kernel, float* partial_sums, float* total, cudaStream_t stream) {
  const unsigned blocks = blocks_for(kernel.count, kBlockThreads);
  start(sum_each_block<K>, blocks, stream, kernel, blocks == 1 ? total : partial_sums);
  if (blocks > 1) {
    start(sum_each_block<ReadValues>, 1, stream, ReadValues{blocks, partial_sums}, total);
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

cudaError_t launch_column_sums(const ColumnKernel& kernel, float* partial_sums, float* firsts,
                               float* seconds, cudaStream_t stream) {
  std::visit(
      [&](const auto& chosen) { launch_columns(chosen, partial_sums, firsts, seconds, stream); },
      kernel);
  return cudaGetLastError();
}

}  // namespace stoker::trainer
