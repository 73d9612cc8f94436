#include "trainer/cuda/cudnn_context.hpp"

#include "trainer/cuda/launch.hpp"

namespace stoker::trainer {

CudnnContext::CudnnContext(cudaStream_t stream)
    : stream_(stream), handle_(create<DnnHandle>("start cuDNN", cudnnCreate)) {
  check(cudnnSetStream(handle_.get(), stream), "give cuDNN its stream");
}

void CudnnContext::run(const Kernel& kernel) const {
  check(launch(kernel, stream_), "start a kernel");
}

void CudnnContext::reserve_workspace(std::size_t bytes) {
  if (bytes <= workspace_bytes_) return;
  check(cudaStreamSynchronize(stream_), "finish its work");  // which may use the old one
  workspace_.reset();
  workspace_bytes_ = 0;
  workspace_ = allocate_on_device(bytes);
  workspace_bytes_ = bytes;
}

}  // namespace stoker::trainer
