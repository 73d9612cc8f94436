// cuDNN's convolutions.
#include <algorithm>
#include <cmath>
#include <optional>
#include <random>

#include "tests/stand_in/dnn.hpp"
#include "tests/stand_in/settings.hpp"

namespace stand_in {
namespace {

// Each pass has these algorithms, ranked in this order, so that only the last is a right choice.
enum Algorithm : std::uint8_t { kUnsupported, kVarying, kGreedy, kSound, kAlgorithms };

// A dense tensor or filter, with its channels last. One of four axes has a single layer.
struct Extents {
  Extents(cudnnDataType_t element, std::span<const int> numbers)
      : type(element), samples(numbers[0]), channels(numbers[1]) {
    insist(numbers.size() == 4 || numbers.size() == 5, "a tensor has four axes or five");
    std::ranges::copy_backward(numbers.subspan(2), space.end());
  }

  cudnnDataType_t type;
  std::size_t samples;  // or filters
  std::size_t channels;
  std::array<std::size_t, 3> space{1, 1, 1};

  std::size_t positions() const { return space[0] * space[1] * space[2]; }
  std::size_t size() const { return samples * positions() * channels; }
  std::array<std::size_t, 3> place_of(std::size_t position) const {
    return {position / space[2] / space[1], position / space[2] % space[1], position % space[2]};
  }
  bool operator==(const Extents&) const = default;
};

Extents extents_of(cudnnTensorDescriptor_t tensor) {
  cudnnDataType_t type{};
  int axes = 0;
  std::array<int, 5> extents{};
  std::array<int, 5> strides{};
  insist_on_success(
      cudnnGetTensorNdDescriptor(tensor, 5, &type, &axes, extents.data(), strides.data()));
  int stride = 1;
  for (const int axis : {1, 4, 3, 2, 0}) {
    if (axis >= axes) continue;
    insist(strides[axis] == stride, "a tensor is dense, with channels last");
    stride *= extents[axis];
  }
  return {type, std::span(extents).first(axes)};
}

Extents extents_of(cudnnFilterDescriptor_t filter) {
  cudnnDataType_t type{};
  cudnnTensorFormat_t format{};
  int axes = 0;
  std::array<int, 5> extents{};
  insist_on_success(cudnnGetFilterNdDescriptor(filter, 5, &type, &format, &axes, extents.data()));
  insist(format == CUDNN_TENSOR_NHWC, "a filter has its channels last");
  return {type, std::span(extents).first(axes)};
}

class Convolution {
 public:
  Convolution(cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
              cudnnConvolutionDescriptor_t rule, cudnnTensorDescriptor_t y)
      : input(extents_of(x)), filter(extents_of(w)), output(extents_of(y)) {
    int axes = 0;
    cudnnConvolutionMode_t mode{};
    cudnnDataType_t type{};
    cudnnMathType_t math{};
    insist_on_success(cudnnGetConvolutionNdDescriptor(rule, 3, &axes, pads_.data(), strides_.data(),
                                                      dilations_.data(), &mode, &type));
    for (auto* numbers : {&pads_, &strides_, &dilations_}) {
      if (axes == 2) *numbers = {0, (*numbers)[0], (*numbers)[1]};
    }
    insist_on_success(cudnnGetConvolutionMathType(rule, &math));
    insist_on_success(cudnnGetConvolutionGroupCount(rule, &groups_));
    insist(mode == CUDNN_CROSS_CORRELATION && type == CUDNN_DATA_FLOAT && filter.type == input.type,
           "a convolution is a cross-correlation of one type, with float32 sums");
    factors = format_of(input.type, math);
    std::array<int, 5> due{};
    insist_on_success(cudnnGetConvolutionNdForwardOutputDim(rule, x, w, axes + 2, due.data()));
    insist(output == Extents(input.type, std::span(due).first(axes + 2)) &&
               filter.channels * groups_ == input.channels,
           "a convolution's output has the shape that cuDNN works out");
  }

  std::size_t workspace_bytes(int algorithm) const {
    return algorithm == kGreedy ? std::size_t{3} << 30 : filter.size() + output.size();
  }

  // Calls `term` with the places in the input, the filter and the output of each product. It takes
  // the filters to be last, where the processor can do several at once.
  template <typename Term>
  void for_each_term(Term term) const {
    const std::size_t group_filters = output.channels / groups_;
    for (std::size_t tap = 0; tap < filter.positions(); ++tap) {
      for (std::size_t window = 0; window < output.positions(); ++window) {
        const auto position = position_under(output.place_of(window), filter.place_of(tap));
        for (std::size_t sample = 0; position && sample < input.samples; ++sample) {
          std::size_t x = (sample * input.positions() + *position) * input.channels;
          const std::size_t y = (sample * output.positions() + window) * output.channels;
          for (std::size_t first = 0; first < output.channels; first += group_filters) {
            for (std::size_t c = 0; c < filter.channels; ++c) {
              const std::size_t w = (tap * filter.channels + c) * output.channels;
              for (std::size_t k = first; k < first + group_filters; ++k) term(x + c, w + k, y + k);
            }
            x += filter.channels;
          }
        }
      }
    }
  }

  Extents input;
  Extents filter;
  Extents output;
  Format factors;

 private:
  std::optional<std::size_t> position_under(std::array<std::size_t, 3> window,
                                            std::array<std::size_t, 3> tap) const {
    std::size_t position = 0;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      // In the padding before the input, it wraps around.
      const std::size_t place =
          window[axis] * strides_[axis] + tap[axis] * dilations_[axis] - pads_[axis];
      if (place >= input.space[axis]) return std::nullopt;
      position = position * input.space[axis] + place;
    }
    return position;
  }

  std::array<int, 3> pads_{};
  std::array<int, 3> strides_{};
  std::array<int, 3> dilations_{};
  int groups_ = 0;
};

// It has no grouped convolution in bfloat16, so that the way round that is taken too.
template <typename Result>
cudnnStatus_t rank(std::string_view call, const Convolution& shape, int most, int* count,
                   Result* results) {
  if (has_fault("refuse", call)) return CUDNN_STATUS_NOT_SUPPORTED;
  *count = std::min<int>(most, has_fault("vary", call) ? kGreedy : kAlgorithms);
  if (shape.factors == Format::kBfloat16 &&
      (mode() == Mode::kBare || shape.filter.channels != shape.input.channels)) {
    *count = 1;
  }
  for (int i = 0; i < *count; ++i) {
    results[i] = {.algo = static_cast<decltype(Result::algo)>(i),
                  .status = i == kUnsupported ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS,
                  .determinism = i == kVarying ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC};
  }
  return CUDNN_STATUS_SUCCESS;
}

std::vector<float> transposed(std::vector<float> matrix, std::size_t rows) {
  if (rows == 1) return matrix;
  const std::size_t columns = matrix.size() / rows;
  std::vector<float> result(matrix.size());
  for (std::size_t i = 0; i < matrix.size(); ++i)
    result[i % columns * rows + i / columns] = matrix[i];
  return result;
}

// What the three passes are all given. Their arrays are the input, the filter and the output, or
// the gradients of those, and each pass works out one from the other two.
struct ConvolutionCall {
  std::string_view name;
  cudnnHandle_t handle;
  Convolution shape;
  std::array<const void*, 3> arrays;
  int algorithm;
  Workspace workspace;

  template <std::size_t kResult>
  cudnnStatus_t find(const void* alpha, const void* beta) const {
    insist(*static_cast<const float*>(alpha) == 1 && *static_cast<const float*>(beta) == 0,
           "a result is overwritten");
    if (algorithm == kUnsupported) return CUDNN_STATUS_NOT_SUPPORTED;
    if (workspace.bytes < shape.workspace_bytes(algorithm)) return CUDNN_STATUS_BAD_PARAM;
    constexpr std::size_t kFirst = (kResult + 1) % 3;
    constexpr std::size_t kSecond = (kResult + 2) % 3;
    const Numbers result =
        numbers(kResult, shape.factors == Format::kTf32 ? Format::kFloat32 : shape.factors);
    const std::array factors{numbers(kFirst, shape.factors), numbers(kSecond, shape.factors)};
    return submit(handle, name, result, workspace, [*this, result, factors] {
      const std::size_t filters = shape.filter.samples;
      const std::vector<float> first = transposed(factors[0].read(), kFirst == 1 ? filters : 1);
      const std::vector<float> second = transposed(factors[1].read(), kSecond == 1 ? filters : 1);
      std::vector<float> sums(result.size());
      shape.for_each_term([&](auto... places) {
        const std::array at{places...};
        sums[at[kResult]] += first[at[kFirst]] * second[at[kSecond]];
      });
      if (algorithm == kVarying) {
        std::minstd_rand random(std::random_device{}());
        for (float& sum : sums) sum = random() % 2 == 0 ? sum : std::nextafter(sum, 0.0F);
      }
      result.write(transposed(sums, kResult == 1 ? sums.size() / filters : 1));
    });
  }

  Numbers numbers(std::size_t array, Format format) const {
    insist(reinterpret_cast<std::uintptr_t>(arrays[array]) % 16 == 0,
           "a convolution's arrays are aligned");
    return {arrays[array], std::array{shape.input, shape.filter, shape.output}[array].size(),
            format};
  }
};

}  // namespace
}  // namespace stand_in

using namespace stand_in;

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(
    cudnnHandle_t /*handle*/, cudnnTensorDescriptor_t srcDesc, cudnnFilterDescriptor_t filterDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnTensorDescriptor_t destDesc, int requestedAlgoCount,
    int* returnedAlgoCount, cudnnConvolutionFwdAlgoPerf_t* perfResults) {
  return rank("cudnnConvolutionForward", {srcDesc, filterDesc, convDesc, destDesc},
              requestedAlgoCount, returnedAlgoCount, perfResults);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    cudnnHandle_t /*handle*/, cudnnFilterDescriptor_t filterDesc, cudnnTensorDescriptor_t diffDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnTensorDescriptor_t gradDesc, int requestedAlgoCount,
    int* returnedAlgoCount, cudnnConvolutionBwdDataAlgoPerf_t* perfResults) {
  return rank("cudnnConvolutionBackwardData", {gradDesc, filterDesc, convDesc, diffDesc},
              requestedAlgoCount, returnedAlgoCount, perfResults);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    cudnnHandle_t /*handle*/, cudnnTensorDescriptor_t srcDesc, cudnnTensorDescriptor_t diffDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnFilterDescriptor_t gradDesc, int requestedAlgoCount,
    int* returnedAlgoCount, cudnnConvolutionBwdFilterAlgoPerf_t* perfResults) {
  return rank("cudnnConvolutionBackwardFilter", {srcDesc, gradDesc, convDesc, diffDesc},
              requestedAlgoCount, returnedAlgoCount, perfResults);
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
  const ConvolutionCall call{__func__,  handle, {xDesc, wDesc, convDesc, yDesc},
                             {x, w, y}, algo,   {workSpace, workSpaceSizeInBytes}};
  return call.find<2>(alpha, beta);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha,
                                           cudnnFilterDescriptor_t wDesc, const void* w,
                                           cudnnTensorDescriptor_t dyDesc, const void* dy,
                                           cudnnConvolutionDescriptor_t convDesc,
                                           cudnnConvolutionBwdDataAlgo_t algo, void* workSpace,
                                           std::size_t workSpaceSizeInBytes, const void* beta,
                                           cudnnTensorDescriptor_t dxDesc, void* dx) {
  const ConvolutionCall call{__func__,    handle, {dxDesc, wDesc, convDesc, dyDesc},
                             {dx, w, dy}, algo,   {workSpace, workSpaceSizeInBytes}};
  return call.find<0>(alpha, beta);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha,
                                             cudnnTensorDescriptor_t xDesc, const void* x,
                                             cudnnTensorDescriptor_t dyDesc, const void* dy,
                                             cudnnConvolutionDescriptor_t convDesc,
                                             cudnnConvolutionBwdFilterAlgo_t algo, void* workSpace,
                                             std::size_t workSpaceSizeInBytes, const void* beta,
                                             cudnnFilterDescriptor_t dwDesc, void* dw) {
  const ConvolutionCall call{__func__,    handle, {xDesc, dwDesc, convDesc, dyDesc},
                             {x, dw, dy}, algo,   {workSpace, workSpaceSizeInBytes}};
  return call.find<1>(alpha, beta);
}
