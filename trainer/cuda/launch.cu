#include "trainer/cuda/grid.cuh"
#include "trainer/cuda/launch.hpp"

namespace stoker::trainer {
namespace {

constexpr unsigned kBlockThreads = 256;
constexpr unsigned kTileSide = 32;
constexpr unsigned kTileStride = kTileSide + 1;  // so that a column lies in different banks

template <typename Kernel>
__global__ void run_at_each_place(const Kernel __grid_constant__ kernel, Divisor width) {
  std::uint32_t row = blockIdx.x * kBlockThreads + threadIdx.x;
  const std::uint32_t column = width.split(row);
  if (row < kernel.count) kernel(row, column);
}

// A block turns a tile round in shared memory, so it reads along rows and writes along rows.
template <typename Word>
__global__ void transpose_tiles(Transposition matrix, Divisor tiles_across) {
  auto* tile = reinterpret_cast<std::uint32_t*>(block_memory);
  std::uint32_t down = blockIdx.x;
  const std::size_t left = std::size_t{tiles_across.split(down)} * kTileSide;
  const std::size_t top = std::size_t{down} * kTileSide;
  const unsigned lane = threadIdx.x % kTileSide;
  for (unsigned line = threadIdx.x / kTileSide; line < kTileSide;
       line += kBlockThreads / kTileSide) {
    if (top + line >= matrix.rows || left + lane >= matrix.columns) break;
    tile[line * kTileStride + lane] =
        static_cast<const Word*>(matrix.input)[(top + line) * matrix.columns + left + lane];
  }
  __syncthreads();
  for (unsigned line = threadIdx.x / kTileSide; line < kTileSide;
       line += kBlockThreads / kTileSide) {
    if (left + line >= matrix.columns || top + lane >= matrix.rows) break;
    static_cast<Word*>(matrix.output)[(left + line) * matrix.rows + top + lane] =
        static_cast<Word>(tile[lane * kTileStride + line]);
  }
}

template <typename Kernel>
cudaError_t start_places(const Kernel& kernel, cudaStream_t stream) {
  const Grid grid{blocks_for(std::size_t{kernel.count} * kernel.width, kBlockThreads),
                  kBlockThreads};
  return start_grid(run_at_each_place<Kernel>, grid, stream, kernel,
                    Divisor::of(static_cast<std::uint32_t>(kernel.width)));
}

}  // namespace

cudaError_t launch_places(const PlaceKernel& kernel, cudaStream_t stream) {
  return std::visit([&](const auto& chosen) { return start_places(chosen, stream); }, kernel);
}

cudaError_t launch_transposition(const Transposition& matrix, cudaStream_t stream) {
  const unsigned across = blocks_for(matrix.columns, kTileSide);
  const Grid grid{across * blocks_for(matrix.rows, kTileSide), kBlockThreads,
                  sizeof(std::uint32_t) * kTileSide * kTileStride};
  return start_grid(matrix.element == Element::kBfloat16 ? transpose_tiles<std::uint16_t>
                                                         : transpose_tiles<std::uint32_t>,
                    grid, stream, matrix, Divisor::of(across));
}

}  // namespace stoker::trainer
