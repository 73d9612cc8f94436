#include "trainer/cuda/status.hpp"

#include <fmt/core.h>

#include <limits>

#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker::trainer {
namespace {

[[noreturn]] void fail(const char* action, const char* status, bool out_of_memory) {
  throw Error(fmt::format("the GPU could not {}: {}. {}", action, status,
                          out_of_memory
                              ? R"(Lower "batch_size", or free the GPU's memory.)"
                              : R"(Check it with nvidia-smi, or set "device" to "cpu".)"));
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  fail(action, cudaGetErrorString(status), status == cudaErrorMemoryAllocation);
}

void check(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(action, cublasGetStatusName(status), status == CUBLAS_STATUS_ALLOC_FAILED);
}

void check(cudnnStatus_t status, const char* action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  fail(action, cudnnGetErrorString(status), status == CUDNN_STATUS_ALLOC_FAILED);
}

int as_int(std::size_t count) {
  if (count > static_cast<std::size_t>(std::numeric_limits<int>::max())) {
    throw Error(fmt::format(R"(an extent of {} is beyond cuBLAS and cuDNN. Lower "batch_size".)",
                            format_count(count)));
  }
  return static_cast<int>(count);
}

}  // namespace stoker::trainer
