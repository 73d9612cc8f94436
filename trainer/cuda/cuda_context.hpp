#pragma once

#include <array>
#include <map>

#include "trainer/cuda/handles.hpp"
#include "trainer/cuda/launch.hpp"

namespace stoker::trainer {

// What the tasks of one back end share. All their work is queued on its stream.
class CudaContext {
 public:
  explicit CudaContext(int device);

  cudaStream_t stream() const { return stream_.get(); }
  cublasHandle_t blas() const { return blas_.get(); }
  cudnnHandle_t dnn() const { return dnn_.get(); }

  // Ampere brought both bfloat16 and TF32.
  bool is_ampere_or_later() const { return generation_ >= 8; }
  // For float32. cuDNN's default allows TF32, whose 10-bit fractions don't give the CPU's results.
  cudnnMathType_t dnn_math() const { return uses_tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH; }

  void run(const PlaceKernel& kernel) const;
  void clear(void* array, std::size_t bytes) const;
  void finish() const;

  bool uses_tf32 = false;
  bool is_repeatable = true;
  // By the numbers of a Recurrence, so that its gradient can read its memo.
  std::map<std::array<std::size_t, 6>, cudnnRNNAlgo_t> cell_algorithms;

 private:
  int generation_ = 0;
  CudaStream stream_;
  DeviceMemory blas_workspace_;
  BlasHandle blas_;
  DnnHandle dnn_;
};

}  // namespace stoker::trainer
