#include "tests/stand_in/dnn.hpp"

#include "tests/stand_in/memory.hpp"
#include "tests/stand_in/settings.hpp"
#include "tests/stand_in/streams.hpp"

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace stand_in {
namespace {

Extents extents_from(const std::array<int, 4>& nchw) {
  const auto extent = [&](std::size_t axis) { return static_cast<std::size_t>(nchw[axis]); };
  return {extent(0), extent(1), extent(2), extent(3)};
}

}  // namespace

Extents extents_of(cudnnTensorDescriptor_t tensor) {
  cudnnDataType_t type{};
  int axes = 0;
  std::array<int, 4> extents{};
  std::array<int, 4> strides{};
  insist_on_success(
      cudnnGetTensorNdDescriptor(tensor, 4, &type, &axes, extents.data(), strides.data()));
  insist(type == CUDNN_DATA_FLOAT && axes == 4, "a tensor has four axes of floats");
  int stride = 1;
  for (const std::size_t axis : {1, 3, 2, 0}) {
    insist(extents[axis] == 1 || strides[axis] == stride, "a tensor is dense, with channels last");
    stride *= extents[axis];
  }
  return extents_from(extents);
}

Extents extents_of(cudnnFilterDescriptor_t filter) {
  cudnnDataType_t type{};
  cudnnTensorFormat_t format{};
  int axes = 0;
  std::array<int, 4> extents{};
  insist_on_success(cudnnGetFilterNdDescriptor(filter, 4, &type, &format, &axes, extents.data()));
  insist(type == CUDNN_DATA_FLOAT && axes == 4 && format == CUDNN_TENSOR_NHWC,
         "a filter has four axes of floats, with channels last");
  return extents_from(extents);
}

void insist_on_success(cudnnStatus_t status) {
  insist(status == CUDNN_STATUS_SUCCESS, "cuDNN can read its own descriptor");
}

void insist_on_overwriting(const void* alpha, const void* beta) {
  insist(*static_cast<const float*>(alpha) == 1 && *static_cast<const float*>(beta) == 0,
         "a result is overwritten");
}

cudnnStatus_t submit(cudnnHandle_t handle, std::string_view call, std::span<float> result,
                     Workspace workspace, std::function<void()> work) {
  if (has_fault("refuse", call)) return CUDNN_STATUS_NOT_SUPPORTED;
  insist(workspace.bytes == 0 || is_on_device(workspace.start, workspace.bytes),
         "a workspace is as large as it is said to be");
  enqueue(handle->stream, [=, work = std::move(work)] {
    if (workspace.bytes > 0) fill_with_nan(workspace.start, workspace.bytes);
    work();
    apply_fault(call, result);
  });
  return CUDNN_STATUS_SUCCESS;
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
