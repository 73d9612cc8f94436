// cuDNN's convolutions.
#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "tests/stand_in/dnn.hpp"
#include "tests/stand_in/memory.hpp"
#include "tests/stand_in/settings.hpp"

namespace stand_in {
namespace {

// Each pass has these algorithms, ranked in this order, so that only the last is a right choice.
enum Algorithm : std::uint8_t { kUnsupported, kVarying, kGreedy, kSound, kAlgorithms };

class Convolution {
 public:
  Convolution(cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
              cudnnConvolutionDescriptor_t rule, cudnnTensorDescriptor_t y)
      : input(extents_of(x)), filter(extents_of(w)), output(extents_of(y)) {
    int axes = 0;
    cudnnConvolutionMode_t mode{};
    cudnnDataType_t type{};
    cudnnMathType_t math{};
    insist_on_success(cudnnGetConvolutionNdDescriptor(rule, 2, &axes, pads_.data(), strides_.data(),
                                                      dilations_.data(), &mode, &type));
    insist_on_success(cudnnGetConvolutionMathType(rule, &math));
    insist(mode == CUDNN_CROSS_CORRELATION && type == CUDNN_DATA_FLOAT && math == CUDNN_FMA_MATH,
           "a convolution is a cross-correlation in full float32");
    std::array<int, 4> due{};
    insist_on_success(cudnnGetConvolutionNdForwardOutputDim(rule, x, w, 4, due.data()));
    insist(std::ranges::equal(
               due, std::array{output.samples, output.channels, output.rows, output.columns},
               [](int a, std::size_t b) { return std::cmp_equal(a, b); }) &&
               filter.channels == input.channels,
           "a convolution's output has the shape that cuDNN works out");
  }

  std::size_t workspace_bytes(int algorithm) const {
    return algorithm == kGreedy ? std::size_t{3} << 30 : filter.size() + output.size();
  }

  // Calls `term` with the places in the input, the filter and the output of each product.
  template <typename Term>
  void for_each_term(Term term) const {
    for (std::size_t at = 0; at < output.size() / output.channels; ++at) {
      const std::size_t sample = at / output.columns / output.rows;
      for (std::size_t tap = 0; tap < filter.rows * filter.columns; ++tap) {
        const std::size_t row = place(0, at / output.columns % output.rows, tap / filter.columns);
        const std::size_t column = place(1, at % output.columns, tap % filter.columns);
        if (row >= input.rows || column >= input.columns) continue;
        const std::size_t x =
            ((sample * input.rows + row) * input.columns + column) * input.channels;
        for (std::size_t k = 0; k < output.channels; ++k) {
          const std::size_t w = (k * filter.rows * filter.columns + tap) * input.channels;
          const std::size_t y = at * output.channels + k;
          for (std::size_t c = 0; c < input.channels; ++c) term(x + c, w + c, y);
        }
      }
    }
  }

  Extents input;
  Extents filter;
  Extents output;

 private:
  // In the padding before the input, it wraps around.
  std::size_t place(std::size_t axis, std::size_t window, std::size_t tap) const {
    return window * strides_[axis] + tap * dilations_[axis] - pads_[axis];
  }

  std::array<int, 2> pads_{};
  std::array<int, 2> strides_{};
  std::array<int, 2> dilations_{};
};

template <typename Result>
cudnnStatus_t rank(std::string_view call, int most, int* count, Result* results) {
  if (has_fault("refuse", call)) return CUDNN_STATUS_NOT_SUPPORTED;
  *count = std::min<int>(most, has_fault("vary", call) ? kGreedy : kAlgorithms);
  for (int i = 0; i < *count; ++i) {
    results[i] = {.algo = static_cast<decltype(Result::algo)>(i),
                  .status = i == kUnsupported ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS,
                  .determinism = i == kVarying ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC};
  }
  return CUDNN_STATUS_SUCCESS;
}

template <typename Term>
cudnnStatus_t convolve(cudnnHandle_t handle, std::string_view call, const Convolution& convolution,
                       int algorithm, Workspace workspace, std::span<float> result, Term term) {
  if (algorithm == kUnsupported) return CUDNN_STATUS_NOT_SUPPORTED;
  if (workspace.bytes < convolution.workspace_bytes(algorithm)) return CUDNN_STATUS_BAD_PARAM;
  return submit(handle, call, result, workspace, [=] {
    std::ranges::fill(result, 0.0F);
    convolution.for_each_term(term);
    if (algorithm != kVarying) return;
    std::minstd_rand random(std::random_device{}());
    for (float& value : result) value = random() % 2 == 0 ? value : std::nextafter(value, 0.0F);
  });
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t /*handle*/,
                                                     cudnnTensorDescriptor_t /*srcDesc*/,
                                                     cudnnFilterDescriptor_t /*filterDesc*/,
                                                     cudnnConvolutionDescriptor_t /*convDesc*/,
                                                     cudnnTensorDescriptor_t /*destDesc*/,
                                                     int requestedAlgoCount, int* returnedAlgoCount,
                                                     cudnnConvolutionFwdAlgoPerf_t* perfResults) {
  return rank("cudnnConvolutionForward", requestedAlgoCount, returnedAlgoCount, perfResults);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    cudnnHandle_t /*handle*/, cudnnFilterDescriptor_t /*filterDesc*/,
    cudnnTensorDescriptor_t /*diffDesc*/, cudnnConvolutionDescriptor_t /*convDesc*/,
    cudnnTensorDescriptor_t /*gradDesc*/, int requestedAlgoCount, int* returnedAlgoCount,
    cudnnConvolutionBwdDataAlgoPerf_t* perfResults) {
  return rank("cudnnConvolutionBackwardData", requestedAlgoCount, returnedAlgoCount, perfResults);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    cudnnHandle_t /*handle*/, cudnnTensorDescriptor_t /*srcDesc*/,
    cudnnTensorDescriptor_t /*diffDesc*/, cudnnConvolutionDescriptor_t /*convDesc*/,
    cudnnFilterDescriptor_t /*gradDesc*/, int requestedAlgoCount, int* returnedAlgoCount,
    cudnnConvolutionBwdFilterAlgoPerf_t* perfResults) {
  return rank("cudnnConvolutionBackwardFilter", requestedAlgoCount, returnedAlgoCount, perfResults);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t /*handle*/, cudnnTensorDescriptor_t xDesc, cudnnFilterDescriptor_t wDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnTensorDescriptor_t yDesc,
    cudnnConvolutionFwdAlgo_t algo, std::size_t* sizeInBytes) {
  *sizeInBytes = Convolution(xDesc, wDesc, convDesc, yDesc).workspace_bytes(algo);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t /*handle*/, cudnnFilterDescriptor_t wDesc, cudnnTensorDescriptor_t dyDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnTensorDescriptor_t dxDesc,
    cudnnConvolutionBwdDataAlgo_t algo, std::size_t* sizeInBytes) {
  *sizeInBytes = Convolution(dxDesc, wDesc, convDesc, dyDesc).workspace_bytes(algo);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t /*handle*/, cudnnTensorDescriptor_t xDesc, cudnnTensorDescriptor_t dyDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnFilterDescriptor_t gradDesc,
    cudnnConvolutionBwdFilterAlgo_t algo, std::size_t* sizeInBytes) {
  *sizeInBytes = Convolution(xDesc, gradDesc, convDesc, dyDesc).workspace_bytes(algo);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha,
                                      cudnnTensorDescriptor_t xDesc, const void* x,
                                      cudnnFilterDescriptor_t wDesc, const void* w,
                                      cudnnConvolutionDescriptor_t convDesc,
                                      cudnnConvolutionFwdAlgo_t algo, void* workSpace,
                                      std::size_t workSpaceSizeInBytes, const void* beta,
                                      cudnnTensorDescriptor_t yDesc, void* y) {
  insist_on_overwriting(alpha, beta);
  const Convolution shape(xDesc, wDesc, convDesc, yDesc);
  const std::span input = floats_at(x, shape.input.size());
  const std::span filter = floats_at(w, shape.filter.size());
  const std::span result = floats_at(y, shape.output.size());
  return convolve(handle, __func__, shape, algo, {workSpace, workSpaceSizeInBytes}, result,
                  [=](auto i, auto f, auto o) { result[o] += input[i] * filter[f]; });
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha,
                                           cudnnFilterDescriptor_t wDesc, const void* w,
                                           cudnnTensorDescriptor_t dyDesc, const void* dy,
                                           cudnnConvolutionDescriptor_t convDesc,
                                           cudnnConvolutionBwdDataAlgo_t algo, void* workSpace,
                                           std::size_t workSpaceSizeInBytes, const void* beta,
                                           cudnnTensorDescriptor_t dxDesc, void* dx) {
  insist_on_overwriting(alpha, beta);
  const Convolution shape(dxDesc, wDesc, convDesc, dyDesc);
  const std::span filter = floats_at(w, shape.filter.size());
  const std::span slopes = floats_at(dy, shape.output.size());
  const std::span result = floats_at(dx, shape.input.size());
  return convolve(handle, __func__, shape, algo, {workSpace, workSpaceSizeInBytes}, result,
                  [=](auto i, auto f, auto o) { result[i] += filter[f] * slopes[o]; });
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha,
                                             cudnnTensorDescriptor_t xDesc, const void* x,
                                             cudnnTensorDescriptor_t dyDesc, const void* dy,
                                             cudnnConvolutionDescriptor_t convDesc,
                                             cudnnConvolutionBwdFilterAlgo_t algo, void* workSpace,
                                             std::size_t workSpaceSizeInBytes, const void* beta,
                                             cudnnFilterDescriptor_t dwDesc, void* dw) {
  insist_on_overwriting(alpha, beta);
  const Convolution shape(xDesc, dwDesc, convDesc, dyDesc);
  const std::span input = floats_at(x, shape.input.size());
  const std::span slopes = floats_at(dy, shape.output.size());
  const std::span result = floats_at(dw, shape.filter.size());
  return convolve(handle, __func__, shape, algo, {workSpace, workSpaceSizeInBytes}, result,
                  [=](auto i, auto f, auto o) { result[f] += input[i] * slopes[o]; });
}

cudnnStatus_t cudnnConvolutionBackwardBias(cudnnHandle_t handle, const void* alpha,
                                           cudnnTensorDescriptor_t dyDesc, const void* dy,
                                           const void* beta, cudnnTensorDescriptor_t dbDesc,
                                           void* db) {
  insist_on_overwriting(alpha, beta);
  const Extents output = extents_of(dyDesc);
  if (extents_of(dbDesc) != Extents{1, output.channels, 1, 1}) return CUDNN_STATUS_BAD_PARAM;
  const std::span slopes = floats_at(dy, output.size());
  const std::span result = floats_at(db, output.channels);
  return submit(handle, __func__, result, {}, [=] {
    std::ranges::fill(result, 0.0F);
    for (std::size_t i = 0; i < slopes.size(); ++i) result[i % result.size()] += slopes[i];
  });
}
