#pragma once

#include "trainer/cuda/handles.hpp"
#include "trainer/device/kernels.hpp"

namespace stoker::trainer {

// What the operations of one back end share. They run in turn, so one workspace serves them all.
class CudnnContext {
 public:
  explicit CudnnContext(cudaStream_t stream);

  cudnnHandle_t handle() const { return handle_.get(); }
  cudaStream_t stream() const { return stream_; }
  void run(const Kernel& kernel) const;

  // An operation reserves when it is made, and asks for the address anew in each call.
  void reserve_workspace(std::size_t bytes);
  void* workspace() const { return workspace_.get(); }

  void note_varying_algorithm() { is_repeatable_ = false; }
  bool is_repeatable() const { return is_repeatable_; }

 private:
  cudaStream_t stream_;
  DnnHandle handle_;
  DeviceMemory workspace_;
  std::size_t workspace_bytes_ = 0;
  bool is_repeatable_ = true;
};

}  // namespace stoker::trainer
