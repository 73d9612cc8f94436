#include "tests/stand_in/dnn.hpp"

#include "tests/stand_in/memory.hpp"
#include "tests/stand_in/settings.hpp"
#include "tests/stand_in/streams.hpp"

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace stand_in {

void insist_on_success(cudnnStatus_t status) {
  insist(status == CUDNN_STATUS_SUCCESS, "cuDNN can read its own descriptor");
}

Format format_of(cudnnDataType_t type, cudnnMathType_t math) {
  insist((type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_BFLOAT16) &&
             math != CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION,
         "numbers are float32 or bfloat16, and never become float16");
  if (type == CUDNN_DATA_BFLOAT16) return Format::kBfloat16;
  return math == CUDNN_FMA_MATH || mode() == Mode::kBare ? Format::kFloat32 : Format::kTf32;
}

cudnnStatus_t submit(cudnnHandle_t handle, std::string_view call, Numbers result,
                     Workspace workspace, std::function<void()> work) {
  if (has_fault("refuse", call)) return CUDNN_STATUS_NOT_SUPPORTED;
  if (has_fault("uncapturable", call) && spoil_capture()) return CUDNN_STATUS_EXECUTION_FAILED;
  insist(workspace.bytes == 0 || (is_on_device(workspace.start, workspace.bytes) &&
                                  reinterpret_cast<std::uintptr_t>(workspace.start) % 16 == 0),
         "a workspace is aligned, and as large as it is said to be");
  const cudaError_t status = enqueue(handle->stream, [=, work = std::move(work)] {
    if (workspace.bytes > 0) fill_with_nan(workspace.start, workspace.bytes);
    work();
    std::vector<float> values = result.read();
    apply_fault(call, values);
    result.write(values);
  });
  return status == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}

}  // namespace stand_in

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
  handle->stream = streamId;
  return CUDNN_STATUS_SUCCESS;
}
