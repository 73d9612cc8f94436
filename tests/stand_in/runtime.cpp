// The calls of the CUDA runtime.
#include "tests/stand_in/runtime.hpp"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#include "tests/stand_in/memory.hpp"
#include "tests/stand_in/settings.hpp"
#include "tests/stand_in/streams.hpp"

struct CUevent_st {
  stand_in::Mark mark;
};

namespace stand_in {
namespace {

cudaError_t last_error = cudaSuccess;

void upload(void* destination, const void* source, std::size_t bytes, cudaStream_t stream) {
  const bool was_locked = is_page_locked(source, bytes);
  const auto* first = static_cast<const char*>(source);
  enqueue(stream, [=, as_given = std::vector(first, first + bytes)] {
    insist(is_page_locked(source, bytes) || !was_locked, "a source stays locked until it is read");
    insist(std::memcmp(source, as_given.data(), bytes) == 0,
           "a source doesn't change before it is read");
    std::memcpy(destination, source, bytes);
  });
  if (mode() == Mode::kEager) reach(end_of(stream));
}

}  // namespace

cudaError_t fail_with(cudaError_t error) {
  return last_error = error;
}

}  // namespace stand_in

using namespace stand_in;

cudaError_t cudaGetLastError() {
  return std::exchange(last_error, cudaSuccess);
}

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorNoKernelImageForDevice: return "no kernel image";
    default: return "invalid argument";
  }
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  return device == 0 ? cudaSuccess : fail_with(cudaErrorInvalidDevice);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int /*device*/) {
  *prop = {.name = "a stand-in on the CPU"};
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* pciBusId, int len, int /*device*/) {
  std::snprintf(pciBusId, len, "FFFF:FF:1F.0");
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** devPtr, std::size_t size) {
  *devPtr = size > 0 ? allocate_on_device(size) : nullptr;
  return *devPtr != nullptr || size == 0 ? cudaSuccess : fail_with(cudaErrorMemoryAllocation);
}

// Freeing waits for the device, as NVIDIA's does.
cudaError_t cudaFree(void* devPtr) {
  finish_all_streams();
  free_on_device(devPtr);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** pHost, std::size_t size, unsigned /*flags*/) {
  *pHost = std::malloc(size);
  fill_with_nan(*pHost, size);
  lock_pages(*pHost, size);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* ptr) {
  finish_all_streams();
  unlock_pages(ptr);
  std::free(ptr);
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* ptr, std::size_t size, unsigned /*flags*/) {
  if (mode() == Mode::kUnlocked) return fail_with(cudaErrorInvalidValue);
  return lock_pages(ptr, size) ? cudaSuccess : fail_with(cudaErrorHostMemoryAlreadyRegistered);
}

cudaError_t cudaHostUnregister(void* ptr) {
  unlock_pages(ptr);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned /*flags*/) {
  *pStream = create_stream();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  destroy_stream(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  reach(end_of(stream));
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  enqueue(stream, [mark = event->mark] { reach(mark); });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->mark = end_of(stream);
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  reach(event->mark);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, std::size_t count, cudaStream_t stream) {
  insist(is_on_device(devPtr, count), "what is set lies within one of the device's arrays");
  enqueue(stream, [=] { std::memset(devPtr, value, count); });
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, std::size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (count == 0) return cudaSuccess;
  insist(is_on_device(dst, count) == (kind != cudaMemcpyDeviceToHost) &&
             is_on_device(src, count) == (kind != cudaMemcpyHostToDevice),
         "both ends of a copy lie where it says");
  if (kind == cudaMemcpyHostToDevice) {
    upload(dst, src, count, stream);
  } else {
    enqueue(stream, [=] { std::memcpy(dst, src, count); });
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpy2DAsync(void* dst, std::size_t dpitch, const void* src, std::size_t spitch,
                              std::size_t width, std::size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream) {
  constexpr std::size_t kLargestPitch = (std::size_t{1} << 31) - 1;
  if (width > std::min(dpitch, spitch) || std::max(dpitch, spitch) > kLargestPitch) {
    return fail_with(cudaErrorInvalidPitchValue);
  }
  insist(kind == cudaMemcpyDeviceToDevice && is_on_device(dst, (height - 1) * dpitch + width) &&
             is_on_device(src, (height - 1) * spitch + width),
         "rows are copied within the device's arrays");
  enqueue(stream, [=] {
    for (std::size_t row = 0; row < height; ++row) {
      std::memcpy(static_cast<char*>(dst) + row * dpitch,
                  static_cast<const char*>(src) + row * spitch, width);
    }
  });
  return cudaSuccess;
}
