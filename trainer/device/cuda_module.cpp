#include "trainer/device/cuda_module.hpp"

#include <dlfcn.h>

#include "trainer/device/modules.hpp"

namespace stoker::trainer {
namespace {

constexpr Module kCudaModule{
    "cuda.so", "CUDA back end",
    "Install Stoker's wheel. Or install the CUDA Toolkit and cuDNN, as `pip install "
    "'cuda-toolkit[cccl,cublas,cudart,nvcc]' nvidia-cudnn-cu13` does, and build Stoker again.",
    "Install cuBLAS and cuDNN, as the extra \"cuda\" or `pip install nvidia-cudnn-cu13` does, or "
    "add their directory to LD_LIBRARY_PATH."};

}  // namespace

bool has_cuda_driver() {
  return dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL) != nullptr;
}

int count_gpus() {
  return reinterpret_cast<decltype(&stoker_cuda_count)>(
      function_of_module(kCudaModule, "stoker_cuda_count"))();
}

std::unique_ptr<Backend> open_cuda_backend(int device) {
  return std::unique_ptr<Backend>(reinterpret_cast<decltype(&stoker_cuda_open)>(
      function_of_module(kCudaModule, "stoker_cuda_open"))(device));
}

}  // namespace stoker::trainer
