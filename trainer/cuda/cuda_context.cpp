#include "trainer/cuda/cuda_context.hpp"

namespace stoker::trainer {

CudaContext::CudaContext(int device)
    : stream_(create_stream()),
      blas_(create<BlasHandle>("start cuBLAS", cublasCreate)),
      dnn_(create<DnnHandle>("start cuDNN", cudnnCreate)) {
  check(cudaDeviceGetAttribute(&generation_, cudaDevAttrComputeCapabilityMajor, device),
        "describe itself");
  check(cudnnSetStream(dnn(), stream()), "give cuDNN its stream");
  check(cublasSetStream(blas(), stream()), "give cuBLAS its stream");
  // Left to itself, cuBLAS allocates under capture. This comes after the stream, which resets it.
  const std::size_t bytes = std::size_t{generation_ >= 9 ? 32U : 4U} << 20;
  blas_workspace_ = allocate_on_device(bytes);
  check(cublasSetWorkspace(blas(), blas_workspace_.get(), bytes), "give cuBLAS its workspace");
  // Or the parts of a long sum may be joined in bfloat16.
  check(cublasSetMathMode(blas(), CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
        "choose float32 sums");
}

void CudaContext::run(const PlaceKernel& kernel) const {
  std::visit([](const auto& chosen) { as_int(std::size_t{chosen.count} * chosen.width); }, kernel);
  check(launch_places(kernel, stream()), "start a kernel");
}

void CudaContext::clear(void* array, std::size_t bytes) const {
  check(cudaMemsetAsync(array, 0, bytes, stream()), "clear memory");
}

void CudaContext::finish() const {
  check(cudaStreamSynchronize(stream()), "finish its work");
}

}  // namespace stoker::trainer
