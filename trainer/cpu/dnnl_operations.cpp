// Images stay channels-last, so batches are read straight from the ring and nothing is reordered
// between layers. Only the kernels, which are small, are copied into the layout that oneDNN asks
// for.
#include "trainer/cpu/dnnl_operations.hpp"

#include <fmt/core.h>

#include <optional>

#include "trainer/cpu/dnnl_versions.hpp"

namespace stoker::trainer {
namespace {

using Dims = dnnl::memory::dims;
using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

template <typename... Extents>
Dims dims(Extents... extents) {
  return {static_cast<dnnl::memory::dim>(extents)...};
}

Layout layout(const Dims& extents, Tag tag) {
  return {extents, dnnl::memory::data_type::f32, tag};
}

// oneDNN has no read-only memory object.
dnnl::memory view(const Layout& of, const float* values) {
  return {of, engine(), const_cast<float*>(values)};
}

void execute(const dnnl::primitive& primitive,
             const std::unordered_map<int, dnnl::memory>& arguments) {
  static dnnl::stream stream(engine());
  primitive.execute(stream, arguments);
  stream.wait();
}

// A window in oneDNN's terms.
struct Geometry {
  Geometry(std::size_t samples, const Window& window, std::size_t output_channels)
      : input(layout(dims(samples, window.channels, window.rows.input, window.columns.input),
                     Tag::nhwc)),
        output(layout(dims(samples, output_channels, window.rows.output, window.columns.output),
                      Tag::nhwc)),
        size(dims(window.rows.size, window.columns.size)),
        strides(dims(window.rows.stride, window.columns.stride)),
        gaps(dims(window.rows.dilation - 1, window.columns.dilation - 1)),
        before(dims(window.rows.pad_before, window.columns.pad_before)),
        after(dims(window.rows.pad_after(), window.columns.pad_after())) {}

  Layout input;
  Layout output;
  Dims size;
  Dims strides;
  Dims gaps;
  Dims before;
  Dims after;
};

// Two of oneDNN 2.6's implementations accept convolutions that they get wrong. They are avoided in
// every version, since which release mended them is not known, and such shapes cost little anyway.
bool is_unsound(std::string_view implementation, const Window& window) {
  const WindowAxis& rows = window.rows;
  const WindowAxis& columns = window.columns;
  // A strided 1x1 kernel over less than a vector of channels: wrong kernel gradients, or a crash.
  if (implementation.find("1x1") != std::string_view::npos) {
    return window.channels < 16 && rows.stride * columns.stride > 1;
  }
  // A window that is larger than the input: wrong outputs where it overhangs both ends.
  return implementation.starts_with("brg") &&
         (rows.reach() > rows.input || columns.reach() > columns.input);
}

// One direction of a convolution, with its own copy of the kernel or of the kernel's gradient.
struct ConvolutionPass {
  dnnl::primitive primitive;
  dnnl::memory packed;
  dnnl::reorder reorder;
};

class DnnlConvolution final : public Convolution {
 public:
  explicit DnnlConvolution(const ConvolutionShape& shape)
      : unsound_([window = shape.window](auto name) { return is_unsound(name, window); }),
        geometry_(shape.samples, shape.window, shape.filters) {
    const Dims kernel = dims(shape.filters, shape.window.channels, shape.window.rows.size,
                             shape.window.columns.size);
    keras_kernel_ = layout(kernel, Tag::hwio);
    any_kernel_ = layout(kernel, Tag::any);
    if (shape.has_bias) bias_ = layout(dims(shape.filters), Tag::a);

    dnnl::post_ops after;
    if (shape.rectify) append_relu(after);
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(after);
    plan_ = plan_forward<dnnl::convolution_forward>(
        engine(), unsound_, attributes, dnnl::prop_kind::forward_training, kAlgorithm,
        geometry_.input, any_kernel_, bias_, geometry_.output, geometry_.strides, geometry_.gaps,
        geometry_.before, geometry_.after);
    forward_ = {dnnl::convolution_forward(plan_), dnnl::memory(plan_.weights_desc(), engine()),
                reorder(keras_kernel_, plan_.weights_desc())};
  }

  void forward(const float* input, const float* kernel, const float* bias, float* output) override {
    pack(kernel, forward_);
    execute(forward_.primitive, {{DNNL_ARG_SRC, view(geometry_.input, input)},
                                 {DNNL_ARG_WEIGHTS, forward_.packed},
                                 {DNNL_ARG_BIAS, view(bias_, bias)},
                                 {DNNL_ARG_DST, view(geometry_.output, output)}});
  }

  void backward_input(const float* kernel, const float* output_gradient,
                      float* input_gradient) override {
    if (!to_input_) {
      const auto plan = plan_backward<dnnl::convolution_backward_data>(
          engine(), unsound_, plan_, kAlgorithm, geometry_.input, any_kernel_, geometry_.output,
          geometry_.strides, geometry_.gaps, geometry_.before, geometry_.after);
      to_input_ = {dnnl::convolution_backward_data(plan),
                   dnnl::memory(plan.weights_desc(), engine()),
                   reorder(keras_kernel_, plan.weights_desc())};
    }
    pack(kernel, *to_input_);
    execute(to_input_->primitive, {{DNNL_ARG_DIFF_DST, view(geometry_.output, output_gradient)},
                                   {DNNL_ARG_WEIGHTS, to_input_->packed},
                                   {DNNL_ARG_DIFF_SRC, view(geometry_.input, input_gradient)}});
  }

  void backward_weights(const float* input, const float* output_gradient, float* kernel_gradient,
                        float* bias_gradient) override {
    if (!to_weights_) {
      const auto plan = plan_backward<dnnl::convolution_backward_weights>(
          engine(), unsound_, plan_, kAlgorithm, geometry_.input, any_kernel_, bias_,
          geometry_.output, geometry_.strides, geometry_.gaps, geometry_.before, geometry_.after);
      to_weights_ = {dnnl::convolution_backward_weights(plan),
                     dnnl::memory(plan.diff_weights_desc(), engine()),
                     reorder(plan.diff_weights_desc(), keras_kernel_)};
    }
    execute(to_weights_->primitive, {{DNNL_ARG_SRC, view(geometry_.input, input)},
                                     {DNNL_ARG_DIFF_DST, view(geometry_.output, output_gradient)},
                                     {DNNL_ARG_DIFF_WEIGHTS, to_weights_->packed},
                                     {DNNL_ARG_DIFF_BIAS, view(bias_, bias_gradient)}});
    execute(to_weights_->reorder, {{DNNL_ARG_FROM, to_weights_->packed},
                                   {DNNL_ARG_TO, view(keras_kernel_, kernel_gradient)}});
  }

 private:
  static constexpr dnnl::algorithm kAlgorithm = dnnl::algorithm::convolution_direct;

  static dnnl::reorder reorder(const Layout& from, const Layout& to) {
    return dnnl::reorder(dnnl::reorder::primitive_desc(engine(), from, engine(), to));
  }

  void pack(const float* kernel, const ConvolutionPass& pass) const {
    execute(pass.reorder,
            {{DNNL_ARG_FROM, view(keras_kernel_, kernel)}, {DNNL_ARG_TO, pass.packed}});
  }

  Avoid unsound_;
  Geometry geometry_;
  Layout keras_kernel_;
  Layout any_kernel_;
  Layout bias_;
  dnnl::convolution_forward::primitive_desc plan_;
  ConvolutionPass forward_;
  // Made on first use: validation needs neither, and a first layer has no gradient for its input.
  std::optional<ConvolutionPass> to_input_;
  std::optional<ConvolutionPass> to_weights_;
};

class DnnlPooling final : public Pooling {
 public:
  explicit DnnlPooling(const PoolingShape& shape)
      : geometry_(shape.samples, shape.window, shape.window.channels) {
    const auto algorithm = shape.kind == PoolingKind::kMax
                               ? dnnl::algorithm::pooling_max
                               : dnnl::algorithm::pooling_avg_exclude_padding;
    const auto plan = plan_forward<PoolingForward>(
        engine(), nullptr, {}, dnnl::prop_kind::forward_training, algorithm, geometry_.input,
        geometry_.output, geometry_.strides, geometry_.size, geometry_.gaps, geometry_.before,
        geometry_.after);
    forward_ = PoolingForward(plan);
    backward_ = PoolingBackward(plan_backward<PoolingBackward>(
        engine(), nullptr, plan, algorithm, geometry_.input, geometry_.output, geometry_.strides,
        geometry_.size, geometry_.gaps, geometry_.before, geometry_.after));
    winners_ = dnnl::memory(plan.workspace_desc(), engine());
  }

  void forward(const float* input, float* output) override {
    execute(forward_, {{DNNL_ARG_SRC, view(geometry_.input, input)},
                       {DNNL_ARG_DST, view(geometry_.output, output)},
                       {DNNL_ARG_WORKSPACE, winners_}});
  }

  void backward(const float* output_gradient, float* input_gradient) override {
    execute(backward_, {{DNNL_ARG_DIFF_DST, view(geometry_.output, output_gradient)},
                        {DNNL_ARG_DIFF_SRC, view(geometry_.input, input_gradient)},
                        {DNNL_ARG_WORKSPACE, winners_}});
  }

 private:
  Geometry geometry_;
  dnnl::primitive forward_;
  dnnl::primitive backward_;
  dnnl::memory winners_;  // where each maximum was
};

}  // namespace

std::string dnnl_version_text() {
  const dnnl::version_t* version = dnnl::version();
  return fmt::format("oneDNN {}.{}.{}", version->major, version->minor, version->patch);
}

void multiply_with_dnnl(const MatrixProduct& product, const float* a, const float* b, float* c) {
  const auto rows = static_cast<dnnl_dim_t>(product.rows);
  const auto columns = static_cast<dnnl_dim_t>(product.columns);
  const auto depth = static_cast<dnnl_dim_t>(product.depth);
  dnnl::error::wrap_c_api(
      dnnl_sgemm(product.a_transposed ? 'T' : 'N', product.b_transposed ? 'T' : 'N', rows, columns,
                 depth, 1, a, product.a_transposed ? rows : depth, b,
                 product.b_transposed ? depth : columns, product.accumulate ? 1 : 0, c, columns),
      "oneDNN could not multiply two matrices");
}

std::unique_ptr<Convolution> make_dnnl_convolution(const ConvolutionShape& shape) {
  return std::make_unique<DnnlConvolution>(shape);
}

std::unique_ptr<Pooling> make_dnnl_pooling(const PoolingShape& shape) {
  return std::make_unique<DnnlPooling>(shape);
}

}  // namespace stoker::trainer
