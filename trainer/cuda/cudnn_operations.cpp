// cuDNN 9 deprecates the classic convolution and batch-norm calls. All are in this file.
#include "trainer/cuda/cudnn_operations.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

namespace stoker::trainer {
namespace {

using FilterLayout = Owned<cudnnFilterDescriptor_t, cudnnDestroyFilterDescriptor>;
using ConvolutionRule = Owned<cudnnConvolutionDescriptor_t, cudnnDestroyConvolutionDescriptor>;

constexpr float kOne = 1;
constexpr float kZero = 0;
constexpr std::size_t kLargestWorkspaceBytes = std::size_t{1} << 30;

TensorLayout image_layout(std::size_t samples, std::size_t rows, std::size_t columns,
                          std::size_t channels) {
  auto layout = create<TensorLayout>("describe a tensor", cudnnCreateTensorDescriptor);
  check(
      cudnnSetTensor4dDescriptor(layout.get(), CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, as_int(samples),
                                 as_int(channels), as_int(rows), as_int(columns)),
      "describe a tensor");
  return layout;
}

// cuDNN pads both ends of an axis alike. What `axis` wants beyond that is padded by a copy.
struct PaddingSplit {
  explicit PaddingSplit(const WindowAxis& axis)
      : both_ends(std::min(axis.pad_before, axis.pad_after())),
        copied_before(axis.pad_before - both_ends),
        extent(axis.input + copied_before + axis.pad_after() - both_ends) {}

  std::size_t both_ends;
  std::size_t copied_before;
  std::size_t extent;  // of the copy
};

template <typename Algorithm>
struct Choice {
  Algorithm algorithm;
  std::size_t workspace_bytes;
  bool varies;
};

// The first in cuDNN's ranking that repeats bit for bit and fits, else the first that fits, else
// the one that needs least. `rank` and `measure` take the four descriptors in the same order.
template <typename Result, typename Rank, typename Measure, typename... Descriptors>
auto choose_algorithm(CudnnContext& context, Rank rank, Measure measure,
                      Descriptors... descriptors) {
  std::array<Result, 16> results{};
  int count = 0;
  check(rank(context.handle(), descriptors..., static_cast<int>(results.size()), &count,
             results.data()),
        "rank the ways to convolve");
  std::vector<Choice<decltype(Result::algo)>> choices;
  for (const Result& result : std::span(results.data(), count)) {
    std::size_t bytes = 0;
    if (result.status == CUDNN_STATUS_SUCCESS &&
        measure(context.handle(), descriptors..., result.algo, &bytes) == CUDNN_STATUS_SUCCESS) {
      choices.push_back({result.algo, bytes, result.determinism != CUDNN_DETERMINISTIC});
    }
  }
  if (choices.empty()) check(CUDNN_STATUS_NOT_SUPPORTED, "find a way to convolve");
  const auto best = *std::ranges::min_element(choices, {}, [](const auto& choice) {
    return std::pair(std::max(choice.workspace_bytes, kLargestWorkspaceBytes), choice.varies);
  });
  context.reserve_workspace(best.workspace_bytes);
  if (best.varies) context.note_varying_algorithm();
  return best;
}

class CudnnConvolution final : public Convolution {
 public:
  CudnnConvolution(CudnnContext& context, const ConvolutionShape& shape)
      : context_(context),
        shape_(shape),
        rows_(shape.window.rows),
        columns_(shape.window.columns),
        given_{shape.window.rows.input, shape.window.columns.input * shape.window.channels},
        padded_{rows_.extent, columns_.extent * shape.window.channels},
        kernel_floats_(shape.window.rows.size * shape.window.columns.size * shape.window.channels *
                       shape.filters),
        input_(image_layout(shape.samples, rows_.extent, columns_.extent, shape.window.channels)),
        output_(image_layout(shape.samples, shape.window.rows.output, shape.window.columns.output,
                             shape.filters)),
        bias_(image_layout(1, 1, 1, shape.filters)),
        filter_(create<FilterLayout>("describe a filter", cudnnCreateFilterDescriptor)),
        rule_(create<ConvolutionRule>("describe a convolution", cudnnCreateConvolutionDescriptor)),
        filters_first_(allocate_on_device(kernel_floats_ * sizeof(float))) {
    const Window& window = shape.window;
    check(cudnnSetFilter4dDescriptor(filter_.get(), CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC,
                                     as_int(shape.filters), as_int(window.channels),
                                     as_int(window.rows.size), as_int(window.columns.size)),
          "describe a filter");
    check(
        cudnnSetConvolution2dDescriptor(
            rule_.get(), as_int(rows_.both_ends), as_int(columns_.both_ends),
            as_int(window.rows.stride), as_int(window.columns.stride), as_int(window.rows.dilation),
            as_int(window.columns.dilation), CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
        "describe a convolution");
    // The default would allow TF32, whose 10-bit fractions don't give the CPU's results.
    check(cudnnSetConvolutionMathType(rule_.get(), CUDNN_FMA_MATH), "choose float32 arithmetic");
    if (padded_.rows != given_.rows || padded_.row_floats != given_.row_floats) {
      padded_copy_ = allocate_on_device(floats_in(padded_) * sizeof(float));
    }
    forward_ = choose_algorithm<cudnnConvolutionFwdAlgoPerf_t>(
        context_, cudnnGetConvolutionForwardAlgorithm_v7, cudnnGetConvolutionForwardWorkspaceSize,
        input_.get(), filter_.get(), rule_.get(), output_.get());
  }

  void prepare_backward(bool to_input, bool to_weights) override {
    if (to_input && !to_input_) {
      to_input_ = choose_algorithm<cudnnConvolutionBwdDataAlgoPerf_t>(
          context_, cudnnGetConvolutionBackwardDataAlgorithm_v7,
          cudnnGetConvolutionBackwardDataWorkspaceSize, filter_.get(), output_.get(), rule_.get(),
          input_.get());
    }
    if (to_weights && !to_weights_) {
      to_weights_ = choose_algorithm<cudnnConvolutionBwdFilterAlgoPerf_t>(
          context_, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
          cudnnGetConvolutionBackwardFilterWorkspaceSize, input_.get(), output_.get(), rule_.get(),
          filter_.get());
    }
  }

  void forward(const float* input, const float* kernel, const float* bias, float* output) override {
    const float* source = pad(input);
    const float* filters = transpose_kernel(kernel);
    check(cudnnConvolutionForward(context_.handle(), &kOne, input_.get(), source, filter_.get(),
                                  filters, rule_.get(), forward_.algorithm, context_.workspace(),
                                  forward_.workspace_bytes, &kZero, output_.get(), output),
          "convolve");
    if (shape_.has_bias || shape_.rectify) {
      context_.run(AddBias{shape_.samples * shape_.window.output_positions() * shape_.filters,
                           shape_.filters, bias, shape_.rectify, output});
    }
  }

  void backward_input(const float* kernel, const float* output_gradient,
                      float* input_gradient) override {
    prepare_backward(true, false);
    const float* filters = transpose_kernel(kernel);
    float* result = padded_copy_ ? floats_of(padded_copy_) : input_gradient;
    check(cudnnConvolutionBackwardData(context_.handle(), &kOne, filter_.get(), filters,
                                       output_.get(), output_gradient, rule_.get(),
                                       to_input_->algorithm, context_.workspace(),
                                       to_input_->workspace_bytes, &kZero, input_.get(), result),
          "find a convolution's input gradient");
    if (padded_copy_) {
      context_.run(Reframe{floats_in(given_), padded_, given_, -rows_down(), -floats_right(),
                           result, input_gradient});
    }
  }

  void backward_weights(const float* input, const float* output_gradient, float* kernel_gradient,
                        float* bias_gradient) override {
    prepare_backward(false, true);
    const float* source = pad(input);
    check(cudnnConvolutionBackwardFilter(
              context_.handle(), &kOne, input_.get(), source, output_.get(), output_gradient,
              rule_.get(), to_weights_->algorithm, context_.workspace(),
              to_weights_->workspace_bytes, &kZero, filter_.get(), filters_first_.get()),
          "find a convolution's kernel gradient");
    context_.run(Transpose{kernel_floats_, kernel_floats_ / shape_.filters,
                           floats_of(filters_first_), kernel_gradient});
    if (shape_.has_bias) {
      check(cudnnConvolutionBackwardBias(context_.handle(), &kOne, output_.get(), output_gradient,
                                         &kZero, bias_.get(), bias_gradient),
            "find a convolution's bias gradient");
    }
  }

 private:
  std::size_t floats_in(const Reframe::Frame& frame) const {
    return shape_.samples * frame.rows * frame.row_floats;
  }
  std::ptrdiff_t rows_down() const { return static_cast<std::ptrdiff_t>(rows_.copied_before); }
  std::ptrdiff_t floats_right() const {
    return static_cast<std::ptrdiff_t>(columns_.copied_before * shape_.window.channels);
  }

  const float* pad(const float* input) {
    if (!padded_copy_) return input;
    context_.run(Reframe{floats_in(padded_), given_, padded_, rows_down(), floats_right(), input,
                         floats_of(padded_copy_)});
    return floats_of(padded_copy_);
  }

  // Keras has the filters last, and cuDNN first.
  const float* transpose_kernel(const float* kernel) {
    context_.run(Transpose{kernel_floats_, shape_.filters, kernel, floats_of(filters_first_)});
    return floats_of(filters_first_);
  }

  CudnnContext& context_;
  ConvolutionShape shape_;
  PaddingSplit rows_;
  PaddingSplit columns_;
  Reframe::Frame given_;
  Reframe::Frame padded_;
  std::size_t kernel_floats_;
  TensorLayout input_;
  TensorLayout output_;
  TensorLayout bias_;
  FilterLayout filter_;
  ConvolutionRule rule_;
  DeviceMemory filters_first_;  // the kernel, or its gradient
  DeviceMemory padded_copy_;    // the input, or its gradient; only for uneven padding
  Choice<cudnnConvolutionFwdAlgo_t> forward_{};
  std::optional<Choice<cudnnConvolutionBwdDataAlgo_t>> to_input_;
  std::optional<Choice<cudnnConvolutionBwdFilterAlgo_t>> to_weights_;
};

class CudnnNormalization final : public Normalization {
 public:
  CudnnNormalization(CudnnContext& context, const NormalizationShape& shape)
      : context_(context),
        epsilon_(shape.epsilon),
        images_(image_layout(shape.samples, shape.positions, 1, shape.channels)),
        channels_(create<TensorLayout>("describe a tensor", cudnnCreateTensorDescriptor)) {
    check(cudnnDeriveBNTensorDescriptor(channels_.get(), images_.get(), kMode),
          "describe a normalisation");
    // For an input gradient that nothing wants, which cuDNN writes all the same.
    context.reserve_workspace(shape.rows() * shape.channels * sizeof(float));
  }

  // Without cuDNN's moving averages, whose variance is not Keras's.
  void forward(const float* input, const float* scales, const float* offsets,
               ChannelStatistics statistics, float* output) override {
    check(cudnnBatchNormalizationForwardTraining(
              context_.handle(), kMode, &kOne, &kZero, images_.get(), input, images_.get(), output,
              channels_.get(), scales, offsets, 1, nullptr, nullptr, epsilon_, statistics.means,
              statistics.inverse_deviations),
          "normalise a batch");
  }

  void backward(const float* input, const float* scales, ChannelStatistics statistics,
                const float* output_gradient, float* input_gradient, float* scale_gradient,
                float* offset_gradient) override {
    void* result = input_gradient != nullptr ? input_gradient : context_.workspace();
    check(cudnnBatchNormalizationBackward(context_.handle(), kMode, &kOne, &kZero, &kOne, &kZero,
                                          images_.get(), input, images_.get(), output_gradient,
                                          images_.get(), result, channels_.get(), scales,
                                          scale_gradient, offset_gradient, epsilon_,
                                          statistics.means, statistics.inverse_deviations),
          "find a normalisation's gradients");
  }

 private:
  static constexpr cudnnBatchNormMode_t kMode = CUDNN_BATCHNORM_SPATIAL;

  CudnnContext& context_;
  double epsilon_;
  TensorLayout images_;
  TensorLayout channels_;
};

}  // namespace

std::unique_ptr<Convolution> make_cudnn_convolution(CudnnContext& context,
                                                    const ConvolutionShape& shape) {
  return std::make_unique<CudnnConvolution>(context, shape);
}

std::unique_ptr<Normalization> make_cudnn_normalization(CudnnContext& context,
                                                        const NormalizationShape& shape) {
  return std::make_unique<CudnnNormalization>(context, shape);
}

}  // namespace stoker::trainer
