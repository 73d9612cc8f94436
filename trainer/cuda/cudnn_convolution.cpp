// cuDNN 9 deprecates the classic convolution calls. All are in this file.
#include <algorithm>
#include <array>
#include <vector>

#include "trainer/cuda/interpreted_task.hpp"
#include "trainer/cuda/library_tasks.hpp"
#include "trainer/graph/access.hpp"
#include "trainer/graph/memory_plan.hpp"

namespace stoker::trainer {
namespace {

using FilterLayout = Owned<cudnnFilterDescriptor_t, cudnnDestroyFilterDescriptor>;
using ConvolutionRule = Owned<cudnnConvolutionDescriptor_t, cudnnDestroyConvolutionDescriptor>;

constexpr float kOne = 1;
constexpr float kZero = 0;
constexpr std::size_t kLargestWorkspaceBytes = std::size_t{1} << 30;

// cuDNN pads both ends of an axis alike. Where that won't do, a copy of the input has the rest.
// This is the window over that copy.
Window evenly_padded(Window window) {
  for (WindowAxis& axis : window.axes) {
    const std::size_t even = axis.input + 2 * axis.pad_before;
    if (even >= axis.reach() && (even - axis.reach()) / axis.stride + 1 == axis.output) continue;
    const std::size_t both_ends = std::min(axis.pad_before, axis.pad_after());
    axis.input += axis.pad_before + axis.pad_after() - 2 * both_ends;
    axis.pad_before = both_ends;
  }
  return window;
}

// For each axis that cuDNN is told of, which is two at least.
std::vector<int> along(const Window& window, std::size_t WindowAxis::* number) {
  const bool is_flat = window.axes[0].is_idle() && window.axes[0].pad_before == 0;
  std::vector<int> numbers;
  for (const WindowAxis& axis : std::span(window.axes).subspan(is_flat ? 1 : 0))
    numbers.push_back(as_int(axis.*number));
  return numbers;
}

// cuDNN names the channels second, wherever they lie.
std::vector<int> cudnn_extents(std::size_t first, std::size_t channels, std::vector<int> space) {
  space.insert(space.begin(), {as_int(first), as_int(channels)});
  return space;
}

TensorLayout channels_last(cudnnDataType_t type, const std::vector<int>& extents) {
  std::vector<int> strides(extents.size(), 1);
  std::size_t stride = extents[1];
  for (std::size_t axis = extents.size(); axis-- > 2; stride *= extents[axis])
    strides[axis] = as_int(stride);
  strides[0] = as_int(stride);
  auto layout = create<TensorLayout>("describe a tensor", cudnnCreateTensorDescriptor);
  check(cudnnSetTensorNdDescriptor(layout.get(), type, as_int(extents.size()), extents.data(),
                                   strides.data()),
        "describe a tensor");
  return layout;
}

struct Choice {
  int algorithm;
  std::size_t workspace_bytes;
  bool varies;
};

// The first in cuDNN's ranking that repeats bit for bit and fits, else the first that fits, else
// the one that needs least. `rank` and `measure` take the four descriptors in the same order.
template <typename Result, typename Rank, typename Measure, typename... Descriptors>
Choice choose_algorithm(cudnnHandle_t dnn, Rank rank, Measure measure, Descriptors... descriptors) {
  std::array<Result, 16> results{};
  int count = 0;
  check(rank(dnn, descriptors..., static_cast<int>(results.size()), &count, results.data()),
        "rank the ways to convolve");
  std::vector<Choice> choices;
  for (const Result& result : std::span(results.data(), count)) {
    std::size_t bytes = 0;
    if (result.status == CUDNN_STATUS_SUCCESS &&
        measure(dnn, descriptors..., result.algo, &bytes) == CUDNN_STATUS_SUCCESS) {
      choices.push_back({result.algo, bytes, result.determinism != CUDNN_DETERMINISTIC});
    }
  }
  if (choices.empty()) check(CUDNN_STATUS_NOT_SUPPORTED, "find a way to convolve");
  return *std::ranges::min_element(choices, {}, [](const Choice& choice) {
    return std::pair(std::max(choice.workspace_bytes, kLargestWorkspaceBytes), choice.varies);
  });
}

// Over the output, which is its first array and its last.
MapKernel finishing_kernel(const Convolution& shape, Element element) {
  const auto filters = static_cast<std::int64_t>(shape.filters);
  const MapKernel::Operand output{element, {filters, 1}};
  MapKernel kernel{{static_cast<std::int64_t>(shape.output_values()) / filters, filters},
                   {false, false},
                   {output, {Element::kFloat32, {0, 1}}, output},
                   {{Function::kLoad, {0}}}};
  const auto last = [&] { return static_cast<std::uint8_t>(kernel.instructions.size() - 1); };
  if (shape.has_bias) {
    kernel.instructions.push_back({Function::kLoad, {1}});
    kernel.instructions.push_back({Function::kAdd, {0, 1}});
  }
  if (shape.rectify) kernel.instructions.push_back({Function::kRelu, {last()}});
  kernel.outputs.push_back({last(), 2});
  return kernel;
}

// The workspace has the kernel or its gradient, with the filters first as cuDNN wants them. Then
// come the padded copy of the input or of its gradient, if there is one, and cuDNN's own room.
class CudnnConvolution final : public Task {
 public:
  CudnnConvolution(CudaContext& context, const Convolution& shape, Element element)
      : context_(context),
        shape_(shape),
        element_(element),
        window_(evenly_padded(shape.window)),
        filter_(create<FilterLayout>("describe a filter", cudnnCreateFilterDescriptor)),
        rule_(create<ConvolutionRule>("describe a convolution", cudnnCreateConvolutionDescriptor)),
        filter_bytes_(aligned_bytes(shape.kernel_values() * bytes_of(element))) {
    describe();
    choice_ = choose();
    if (choice_.varies) context.is_repeatable = false;
    if (window_.input_positions() != shape.window.input_positions()) prepare_copy();
    if (shape.has_bias || shape.rectify)
      finish_ = make_interpreted_task(context.stream(), finishing_kernel(shape, element));
  }

  std::size_t workspace_bytes() const override {
    return filter_bytes_ + padded_bytes_ + choice_.workspace_bytes;
  }

  void run(std::span<void* const> arrays, std::byte* workspace) override {
    filters_first_ = workspace;
    padded_ = workspace + filter_bytes_;
    room_ = choice_.workspace_bytes > 0 ? padded_ + padded_bytes_ : nullptr;
    switch (shape_.pass) {
      case Convolution::Pass::kForward: return forward(arrays);
      case Convolution::Pass::kToInput: return to_input(arrays[0], arrays[1], arrays[2]);
      case Convolution::Pass::kToKernel: return to_kernel(arrays[0], arrays[1], arrays[2]);
    }
  }

 private:
  void describe() {
    const bool is_narrow = element_ == Element::kBfloat16;
    const cudnnDataType_t type = is_narrow ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
    input_ = channels_last(
        type, cudnn_extents(shape_.samples, shape_.channels, along(window_, &WindowAxis::input)));
    output_ = channels_last(
        type, cudnn_extents(shape_.samples, shape_.filters, along(window_, &WindowAxis::output)));
    const std::vector<int> extents = cudnn_extents(shape_.filters, shape_.channels / shape_.groups,
                                                   along(window_, &WindowAxis::size));
    check(cudnnSetFilterNdDescriptor(filter_.get(), type, CUDNN_TENSOR_NHWC, as_int(extents.size()),
                                     extents.data()),
          "describe a filter");
    check(cudnnSetConvolutionNdDescriptor(rule_.get(), as_int(extents.size() - 2),
                                          along(window_, &WindowAxis::pad_before).data(),
                                          along(window_, &WindowAxis::stride).data(),
                                          along(window_, &WindowAxis::dilation).data(),
                                          CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
          "describe a convolution");
    check(cudnnSetConvolutionGroupCount(rule_.get(), as_int(shape_.groups)),
          "describe a convolution");
    check(cudnnSetConvolutionMathType(rule_.get(),
                                      is_narrow ? CUDNN_TENSOR_OP_MATH : context_.dnn_math()),
          "choose its arithmetic");
  }

  Choice choose() const {
    if (shape_.pass == Convolution::Pass::kForward) {
      return choose_algorithm<cudnnConvolutionFwdAlgoPerf_t>(
          context_.dnn(), cudnnGetConvolutionForwardAlgorithm_v7,
          cudnnGetConvolutionForwardWorkspaceSize, input_.get(), filter_.get(), rule_.get(),
          output_.get());
    }
    if (shape_.pass == Convolution::Pass::kToInput) {
      return choose_algorithm<cudnnConvolutionBwdDataAlgoPerf_t>(
          context_.dnn(), cudnnGetConvolutionBackwardDataAlgorithm_v7,
          cudnnGetConvolutionBackwardDataWorkspaceSize, filter_.get(), output_.get(), rule_.get(),
          input_.get());
    }
    return choose_algorithm<cudnnConvolutionBwdFilterAlgoPerf_t>(
        context_.dnn(), cudnnGetConvolutionBackwardFilterAlgorithm_v7,
        cudnnGetConvolutionBackwardFilterWorkspaceSize, input_.get(), output_.get(), rule_.get(),
        filter_.get());
  }

  // Into the padded copy, or for the input's gradient out of it.
  void prepare_copy() {
    const auto rows_of = [&](const Window& window) {
      return Shape{shape_.samples, window.axes[0].input, window.axes[1].input,
                   window.axes[2].input * shape_.channels};
    };
    const Shape given = rows_of(shape_.window);
    const Shape padded = rows_of(window_);
    MapKernel kernel{{given.begin(), given.end()},
                     std::vector<bool>(given.size()),
                     {{element_, dense_strides(given)}, {element_, dense_strides(padded)}},
                     {{Function::kLoad}},
                     {{0, 1}}};
    if (shape_.pass == Convolution::Pass::kToInput)
      std::swap(kernel.operands[0], kernel.operands[1]);
    copy_ = make_interpreted_task(context_.stream(), kernel);
    padded_bytes_ = aligned_bytes(element_count(padded) * bytes_of(element_));
    for (std::size_t i = 0; i < 3; ++i) {
      margin_bytes_ = margin_bytes_ * window_.axes[i].input + shape_.window.axes[i].pad_before -
                      window_.axes[i].pad_before;
    }
    margin_bytes_ *= shape_.channels * bytes_of(element_);
  }

  void* pad(void* input) {
    if (!copy_) return input;
    context_.clear(padded_, padded_bytes_);
    copy_->run(std::array<void*, 2>{input, padded_ + margin_bytes_}, nullptr);
    return padded_;
  }

  void transpose(const void* from, std::size_t columns, void* to) const {
    const std::uint32_t rows = as_int(shape_.kernel_values() / columns);
    check(launch_transposition({rows, static_cast<std::uint32_t>(columns), element_, from, to},
                               context_.stream()),
          "start a kernel");
  }

  void forward(std::span<void* const> arrays) {
    const void* input = pad(arrays[0]);
    void* output = arrays.back();
    transpose(arrays[1], shape_.filters, filters_first_);
    check(cudnnConvolutionForward(context_.dnn(), &kOne, input_.get(), input, filter_.get(),
                                  filters_first_, rule_.get(),
                                  static_cast<cudnnConvolutionFwdAlgo_t>(choice_.algorithm), room_,
                                  choice_.workspace_bytes, &kZero, output_.get(), output),
          "convolve");
    if (finish_)
      finish_->run(std::array{output, shape_.has_bias ? arrays[2] : nullptr, output}, nullptr);
  }

  void to_input(const void* output_gradient, const void* kernel, void* result) {
    transpose(kernel, shape_.filters, filters_first_);
    check(cudnnConvolutionBackwardData(
              context_.dnn(), &kOne, filter_.get(), filters_first_, output_.get(), output_gradient,
              rule_.get(), static_cast<cudnnConvolutionBwdDataAlgo_t>(choice_.algorithm), room_,
              choice_.workspace_bytes, &kZero, input_.get(), copy_ ? padded_ : result),
          "find a convolution's input gradient");
    if (copy_) copy_->run(std::array<void*, 2>{padded_ + margin_bytes_, result}, nullptr);
  }

  void to_kernel(void* input, const void* output_gradient, void* result) {
    check(cudnnConvolutionBackwardFilter(
              context_.dnn(), &kOne, input_.get(), pad(input), output_.get(), output_gradient,
              rule_.get(), static_cast<cudnnConvolutionBwdFilterAlgo_t>(choice_.algorithm), room_,
              choice_.workspace_bytes, &kZero, filter_.get(), filters_first_),
          "find a convolution's kernel gradient");
    transpose(filters_first_, shape_.kernel_values() / shape_.filters, result);
  }

  const CudaContext& context_;
  Convolution shape_;
  Element element_;
  Window window_;  // that cuDNN is told of
  TensorLayout input_;
  TensorLayout output_;
  FilterLayout filter_;
  ConvolutionRule rule_;
  Choice choice_{};
  std::unique_ptr<Task> copy_;
  std::unique_ptr<Task> finish_;
  std::size_t filter_bytes_;
  std::size_t padded_bytes_ = 0;
  std::size_t margin_bytes_ = 0;  // before the input's first value in its padded copy
  // In the workspace of the run under way.
  std::byte* filters_first_ = nullptr;
  std::byte* padded_ = nullptr;
  std::byte* room_ = nullptr;
};

}  // namespace

std::unique_ptr<Task> make_cuda_task(CudaContext& context, const Convolution& convolution,
                                     Element element) {
  return std::make_unique<CudnnConvolution>(context, convolution, element);
}

}  // namespace stoker::trainer
