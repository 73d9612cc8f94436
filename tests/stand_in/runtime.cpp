// The calls of the CUDA runtime.
#include "tests/stand_in/runtime.hpp"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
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
int current_device = 0;

// From page-locked memory.
struct LatestUpload {
  char* destination = nullptr;
  std::vector<char> bytes;
} latest_upload;

// For the calls that a capture forbids.
cudaError_t outside_capture(std::string_view kind, const std::function<cudaError_t()>& call) {
  if (spoil_capture()) return fail_with(cudaErrorStreamCaptureUnsupported);
  log_call(kind);
  return call();
}

cudaError_t wait_for(const Mark& mark) {
  return outside_capture("wait", [&] {
    reach(mark);
    return cudaSuccess;
  });
}

cudaError_t upload(void* destination, const void* source, std::size_t bytes, cudaStream_t stream) {
  const bool was_locked = is_page_locked(source, bytes);
  const auto* first = static_cast<const char*>(source);
  const std::vector as_given(first, first + bytes);
  latest_upload =
      was_locked ? LatestUpload{static_cast<char*>(destination), as_given} : LatestUpload{};
  enqueue(
      stream,
      [=] {
        insist(is_page_locked(source, bytes) || !was_locked,
               "a source stays locked until it is read");
        insist(std::memcmp(source, as_given.data(), bytes) == 0,
               "a source doesn't change before it is read");
        std::memcpy(destination, source, bytes);
      },
      "copy");
  if (mode() == Mode::kEager) reach(end_of(stream));
  return cudaSuccess;
}

}  // namespace

cudaError_t fail_with(cudaError_t error) {
  return last_error = error;
}

void* by_value(void* array) {
  static std::deque<std::vector<char>> copies;
  const auto& [start, bytes] = latest_upload;
  const std::size_t place =
      reinterpret_cast<std::uintptr_t>(array) - reinterpret_cast<std::uintptr_t>(start);
  return place < bytes.size() ? &copies.emplace_back(bytes)[place] : array;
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
    case cudaErrorStreamCaptureInvalidated: return "the capture has failed";
    case cudaErrorStreamCaptureUnsupported: return "not allowed during a capture";
    default: return "invalid argument";
  }
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = gpu_count();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device >= gpu_count()) return fail_with(cudaErrorInvalidDevice);
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int /*device*/) {
  *prop = {.name = "a stand-in on the CPU"};
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attr, int /*device*/) {
  insist(attr == cudaDevAttrComputeCapabilityMajor, "only a GPU's generation is asked for");
  *value = mode() == Mode::kBare ? 7 : 8;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* pciBusId, int len, int device) {
  std::snprintf(pciBusId, len, "FFFF:FF:1F.%d", device);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** devPtr, std::size_t size) {
  return outside_capture("allocation", [&] {
    *devPtr = size > 0 ? allocate_on_device(size) : nullptr;
    return *devPtr != nullptr || size == 0 ? cudaSuccess : fail_with(cudaErrorMemoryAllocation);
  });
}

// Freeing waits for the device, as NVIDIA's does.
cudaError_t cudaFree(void* devPtr) {
  return outside_capture("wait", [&] {
    finish_all_streams();
    free_on_device(devPtr);
    latest_upload = {};
    return cudaSuccess;
  });
}

cudaError_t cudaHostAlloc(void** pHost, std::size_t size, unsigned /*flags*/) {
  return outside_capture("allocation", [&] {
    *pHost = std::malloc(size);
    fill_with_nan(*pHost, size);
    lock_pages(*pHost, size);
    return cudaSuccess;
  });
}

cudaError_t cudaFreeHost(void* ptr) {
  return outside_capture("wait", [&] {
    finish_all_streams();
    unlock_pages(ptr);
    std::free(ptr);
    return cudaSuccess;
  });
}

cudaError_t cudaHostRegister(void* ptr, std::size_t size, unsigned /*flags*/) {
  if (mode() == Mode::kBare || has_fault("refuse", __func__))
    return fail_with(cudaErrorInvalidValue);
  return outside_capture("allocation", [&] {
    return lock_pages(ptr, size) ? cudaSuccess : fail_with(cudaErrorHostMemoryAlreadyRegistered);
  });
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
  return wait_for(end_of(stream));
}

// A capture may have no part in what lies outside it.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  if (spoil_capture()) return fail_with(cudaErrorStreamCaptureIsolation);
  return enqueue(stream, [mark = event->mark] { reach(mark); }, "event");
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
  return outside_capture("event", [&] {
    event->mark = end_of(stream);
    return cudaSuccess;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return wait_for(event->mark);
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, std::size_t count, cudaStream_t stream) {
  insist(is_on_device(devPtr, count), "what is set lies within one of the device's arrays");
  return enqueue(stream, [=] { std::memset(devPtr, value, count); });
}

// A graph would keep the host's address, so none that has one is let into a capture.
cudaError_t cudaMemcpyAsync(void* dst, const void* src, std::size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (count == 0) return cudaSuccess;
  insist(is_on_device(dst, count) == (kind != cudaMemcpyDeviceToHost) &&
             is_on_device(src, count) == (kind != cudaMemcpyHostToDevice),
         "both ends of a copy lie where it says");
  if (kind != cudaMemcpyDeviceToDevice && spoil_capture())
    return fail_with(cudaErrorStreamCaptureUnsupported);
  // One from or to pageable memory may wait for the stream, or may not.
  if (kind != cudaMemcpyDeviceToDevice &&
      !is_page_locked(kind == cudaMemcpyHostToDevice ? src : dst, count)) {
    log_call("wait");
  }
  if (kind == cudaMemcpyHostToDevice) return upload(dst, src, count, stream);
  return enqueue(stream, [=] { std::memcpy(dst, src, count); }, "copy");
}
