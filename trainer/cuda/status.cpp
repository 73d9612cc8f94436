#include "trainer/cuda/status.hpp"

#include <fmt/format.h>

#include <array>
#include <limits>

#include "common/text.hpp"
#include "trainer/device/backend.hpp"

namespace stoker::trainer {
namespace {

constexpr std::string_view kWhenFull = R"(Lower "batch_size", or free the GPU's memory.)";
constexpr std::string_view kWhenUnsupported = R"(Lower "batch_size", or update cuDNN.)";
constexpr std::string_view kWhenIncomplete = "Install the whole of cuDNN, in one version.";
constexpr std::string_view kOtherwise = "Check it with nvidia-smi.";

[[noreturn]] void fail(const char* action, std::string_view status, std::string_view way_out) {
  const std::string message = fmt::format("the GPU could not {}: {}. {}", action, status, way_out);
  if (way_out == kWhenFull) throw DeviceFull(message);
  throw Error(message);
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  fail(action, cudaGetErrorString(status),
       status == cudaErrorMemoryAllocation ? kWhenFull : kOtherwise);
}

void check(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(action, cublasGetStatusName(status),
       status == CUBLAS_STATUS_ALLOC_FAILED ? kWhenFull : kOtherwise);
}

void check(cudnnStatus_t status, const char* action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::string text = cudnnGetErrorString(status);
#if CUDNN_MAJOR >= 9
  const bool is_full = status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
  std::array<char, 256> condition{};  // the one that cuDNN found violated
  cudnnGetLastErrorString(condition.data(), condition.size() - 1);
  if (condition.front() != '\0') text += fmt::format(" [{}]", condition.data());
  const bool is_unsupported = CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED;
  if (status == CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED ||
      status == CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH ||
      status == CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE) {
    fail(action, text, kWhenIncomplete);
  }
#else
  const bool is_unsupported = status == CUDNN_STATUS_NOT_SUPPORTED;
  const bool is_full = status == CUDNN_STATUS_ALLOC_FAILED;
#endif
  if (is_full) fail(action, text, kWhenFull);
  // Such as a tensor of 2^31 values.
  fail(action, text, is_unsupported ? kWhenUnsupported : kOtherwise);
}

void forget_last_error() {
  static_cast<void>(cudaGetLastError());
}

int as_int(std::size_t count) {
  if (count > static_cast<std::size_t>(std::numeric_limits<int>::max())) {
    throw Error(
        fmt::format(R"(an extent of {} is more than the GPU can count. Lower "batch_size".)",
                    format_count(count)));
  }
  return static_cast<int>(count);
}

}  // namespace stoker::trainer
