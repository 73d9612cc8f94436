#include "trainer/model/operations.hpp"

#include <numeric>

namespace stoker::trainer {
namespace {

constexpr std::size_t kData = 0;
constexpr std::size_t kKernel = 1;
constexpr std::size_t kBias = 2;

class DenseOperation final : public Operation {
 public:
  DenseOperation(Backend& backend, std::size_t rows, std::size_t width, std::size_t units)
      : backend_(backend),
        rows_(rows),
        width_(width),
        units_(units),
        ones_(backend.allocate(rows)) {
    backend.run(Fill{rows, 1, ones_.get()});
  }

  std::string_view name() const override { return "matrix product"; }

  void forward(const Call& call) override {
    backend_.multiply({rows_, units_, width_}, call.inputs[kData], call.inputs[kKernel],
                      call.output);
    if (call.inputs.size() > kBias) {
      backend_.multiply({.rows = rows_, .columns = units_, .depth = 1, .accumulate = true},
                        ones_.get(), call.inputs[kBias], call.output);
    }
  }

  void backward(const Call& call) override {
    if (float* gradient = call.input_gradients[kData]) {
      backend_.multiply({.rows = rows_, .columns = width_, .depth = units_, .b_transposed = true},
                        call.output_gradient, call.inputs[kKernel], gradient);
    }
    if (call.input_gradients[kKernel] == nullptr) return;
    backend_.multiply({.rows = width_, .columns = units_, .depth = rows_, .a_transposed = true},
                      call.inputs[kData], call.output_gradient, call.input_gradients[kKernel]);
    if (call.inputs.size() > kBias) {
      backend_.multiply({1, units_, rows_}, ones_.get(), call.output_gradient,
                        call.input_gradients[kBias]);
    }
  }

 private:
  Backend& backend_;
  std::size_t rows_;
  std::size_t width_;
  std::size_t units_;
  DeviceArray ones_;  // a product with them spreads the bias over the rows, or sums the rows
};

class ConvolutionOperation final : public Operation {
 public:
  ConvolutionOperation(Backend& backend, const ConvolutionShape& shape)
      : backend_(backend), shape_(shape), convolution_(backend.convolution(shape)) {}

  std::string_view name() const override { return "convolution"; }

  void prepare_backward(const std::vector<bool>& wanted) override {
    convolution_->prepare_backward(wanted[kData], wanted[kKernel]);
  }

  void forward(const Call& call) override {
    convolution_->forward(call.inputs[kData], call.inputs[kKernel],
                          shape_.has_bias ? call.inputs[kBias] : nullptr, call.output);
  }

  void backward(const Call& call) override {
    if (shape_.rectify) {
      const std::size_t count = shape_.samples * shape_.window.output_positions() * shape_.filters;
      backend_.run(ActivateBackward{count, ActivationKind::kRelu, 0, call.output, call.output,
                                    call.output_gradient, call.output_gradient});
    }
    if (float* gradient = call.input_gradients[kKernel]) {
      convolution_->backward_weights(call.inputs[kData], call.output_gradient, gradient,
                                     shape_.has_bias ? call.input_gradients[kBias] : nullptr);
    }
    if (float* gradient = call.input_gradients[kData]) {
      convolution_->backward_input(call.inputs[kKernel], call.output_gradient, gradient);
    }
  }

 private:
  Backend& backend_;
  ConvolutionShape shape_;
  std::unique_ptr<Convolution> convolution_;
};

class SoftmaxOperation final : public Operation {
 public:
  SoftmaxOperation(Backend& backend, std::size_t rows, std::size_t width, std::size_t stride)
      : backend_(backend), rows_(rows), width_(width), stride_(stride) {}

  std::string_view name() const override { return "softmax"; }

  void forward(const Call& call) override {
    backend_.run(Softmax{rows_, width_, call.inputs[kData], call.output, stride_});
  }

  void backward(const Call& call) override {
    backend_.run(SoftmaxBackward{rows_, width_, call.output, call.output_gradient,
                                 call.input_gradients[kData], stride_});
  }

 private:
  Backend& backend_;
  std::size_t rows_;
  std::size_t width_;
  std::size_t stride_;
};

class ConcatenateOperation final : public Operation {
 public:
  ConcatenateOperation(Backend& backend, std::size_t rows, const std::vector<std::size_t>& widths)
      : backend_(backend),
        rows_(rows),
        widths_(widths),
        total_width_(std::accumulate(widths.begin(), widths.end(), std::size_t{0})) {}

  std::string_view name() const override { return "concatenation"; }

  void forward(const Call& call) override {
    for (std::size_t i = 0, start = 0; i < widths_.size(); start += widths_[i++]) {
      backend_.copy_rows({rows_, widths_[i], widths_[i], total_width_}, call.inputs[i],
                         call.output + start);
    }
  }

  void backward(const Call& call) override {
    for (std::size_t i = 0, start = 0; i < widths_.size(); start += widths_[i++]) {
      if (call.input_gradients[i] == nullptr) continue;
      backend_.copy_rows({rows_, widths_[i], total_width_, widths_[i]},
                         call.output_gradient + start, call.input_gradients[i]);
    }
  }

 private:
  Backend& backend_;
  std::size_t rows_;
  std::vector<std::size_t> widths_;
  std::size_t total_width_;
};

}  // namespace

OperationFactory dense_operation(std::size_t rows, std::size_t width, std::size_t units) {
  return [=](Backend& backend, std::size_t samples) {
    return std::make_unique<DenseOperation>(backend, samples * rows, width, units);
  };
}

OperationFactory convolution_operation(const ConvolutionShape& shape) {
  return [=](Backend& backend, std::size_t samples) {
    ConvolutionShape sized = shape;
    sized.samples = samples;
    return std::make_unique<ConvolutionOperation>(backend, sized);
  };
}

OperationFactory softmax_operation(std::size_t rows, std::size_t width, std::size_t stride) {
  return [=](Backend& backend, std::size_t samples) {
    return std::make_unique<SoftmaxOperation>(backend, samples * rows, width, stride);
  };
}

OperationFactory concatenate_operation(std::size_t rows, const std::vector<std::size_t>& widths) {
  return [=](Backend& backend, std::size_t samples) {
    return std::make_unique<ConcatenateOperation>(backend, samples * rows, widths);
  };
}

}  // namespace stoker::trainer
