// Owning types for what CUDA, cuBLAS and cuDNN hand out.
#pragma once

#include <memory>
#include <type_traits>

#include "trainer/cuda/status.hpp"

namespace stoker::trainer {

// A release can't report its failure. The next checked call does, since such errors are sticky.
template <auto kRelease>
struct Release {
  template <typename Handle>
  void operator()(Handle handle) const {
    static_cast<void>(kRelease(handle));
  }
};

template <typename Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release<kRelease>>;

using CudaStream = Owned<cudaStream_t, cudaStreamDestroy>;
using CudaEvent = Owned<cudaEvent_t, cudaEventDestroy>;
using DeviceMemory = Owned<void*, cudaFree>;
using LockedMemory = Owned<void*, cudaFreeHost>;
using PageLock = Owned<void*, cudaHostUnregister>;
using BlasHandle = Owned<cublasHandle_t, cublasDestroy>;
using DnnHandle = Owned<cudnnHandle_t, cudnnDestroy>;
using TensorLayout = Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;

// Calls a function that returns a new handle through its first argument.
template <typename Owner, typename Create, typename... Arguments>
Owner create(const char* action, Create function, Arguments... arguments) {
  typename Owner::pointer handle = nullptr;
  check(function(&handle, arguments...), action);
  return Owner(handle);
}

inline CudaStream create_stream() {
  return create<CudaStream>("create a stream", cudaStreamCreateWithFlags, cudaStreamNonBlocking);
}

inline CudaEvent create_event() {
  return create<CudaEvent>("create an event", cudaEventCreateWithFlags, cudaEventDisableTiming);
}

inline DeviceMemory allocate_on_device(std::size_t bytes) {
  return create<DeviceMemory>("allocate memory", cudaMalloc, bytes);
}

inline LockedMemory allocate_locked(std::size_t bytes) {
  return create<LockedMemory>("allocate page-locked memory", cudaHostAlloc, bytes,
                              cudaHostAllocDefault);
}

}  // namespace stoker::trainer
