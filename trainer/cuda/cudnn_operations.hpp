// The operations that cuDNN does.
#pragma once

#include <memory>

#include "trainer/cuda/handles.hpp"
#include "trainer/device/backend.hpp"

namespace stoker::trainer {

// What the operations of one back end share. They run in turn, so one workspace serves them all.
class CudnnContext {
 public:
  explicit CudnnContext(cudaStream_t stream);

  cudnnHandle_t handle() const { return handle_.get(); }
  cudaStream_t stream() const { return stream_; }

  // Grows during the first step, and is then left alone.
  void* workspace(std::size_t bytes);

 private:
  cudaStream_t stream_;
  DnnHandle handle_;
  DeviceMemory workspace_;
  std::size_t workspace_bytes_ = 0;
};

std::unique_ptr<Convolution> make_cudnn_convolution(CudnnContext& context,
                                                    const ConvolutionShape& shape);
std::unique_ptr<Pooling> make_cudnn_pooling(CudnnContext& context, const PoolingShape& shape);

}  // namespace stoker::trainer
