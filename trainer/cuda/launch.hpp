// Queues kernels on a stream. Behind this header is the only code that nvcc compiles.
#pragma once

#include <cuda_runtime_api.h>

#include "trainer/cuda/gather_kernels.hpp"
#include "trainer/cuda/map_program.hpp"
#include "trainer/cuda/move_gates.hpp"
#include "trainer/cuda/pooling_kernels.hpp"
#include "trainer/device/cell_kernels.hpp"

namespace stoker::trainer {

// As for a CellKernel, a thread calls one for each row below its `count` and each column below its
// `width`. Those must make fewer than 2^31 threads.
using PlaceKernel =
    std::variant<ClearStates, LstmStep, LstmStepBackward, GruStep, GruStepBackward, MoveGates, Pool,
                 PoolBackward, GatherRows, MergeUses, SumPieces, JoinPieces>;

// Of a dense matrix.
struct Transposition {
  std::uint32_t rows;  // of the input
  std::uint32_t columns;
  Element element;  // float32 or bfloat16
  const void* input;
  void* output;
};

[[nodiscard]] cudaError_t launch_program(const MapProgram& program, cudaStream_t stream);
[[nodiscard]] cudaError_t launch_places(const PlaceKernel& kernel, cudaStream_t stream);
[[nodiscard]] cudaError_t launch_transposition(const Transposition& matrix, cudaStream_t stream);

}  // namespace stoker::trainer
