#include <algorithm>

#include "trainer/cpu/dnnl_calls.hpp"
#include "trainer/cpu/dnnl_versions.hpp"
#include "trainer/cpu/library_tasks.hpp"
#include "trainer/cpu/winograd.hpp"

namespace stoker::trainer {
namespace {

// Two of oneDNN 2.6's implementations accept convolutions that they get wrong. They are avoided in
// every version, since which release mended them is not known, and such shapes cost little anyway.
bool is_unsound(std::string_view implementation, const Convolution& convolution) {
  const auto& axes = convolution.window.axes;
  // A strided 1x1 kernel over less than a vector of channels: wrong kernel gradients, or a crash.
  if (implementation.find("1x1") != std::string_view::npos) {
    return convolution.channels / convolution.groups < 16 &&
           std::ranges::any_of(axes, [](const WindowAxis& axis) { return axis.stride > 1; });
  }
  // A window that is larger than the input: wrong outputs where it overhangs both ends.
  return implementation.starts_with("brg") && std::ranges::any_of(axes, [](const WindowAxis& axis) {
           return axis.reach() > axis.input;
         });
}

// The kernel, or its gradient, passes through the workspace in the layout that oneDNN asks for.
class DnnlConvolution final : public Task {
 public:
  DnnlConvolution(const Convolution& shape, Element element)
      : pass_(shape.pass),
        geometry_(shape.samples, shape.window, shape.channels, shape.filters, element) {
    const Geometry& at = geometry_;
    Dims kernel = shape.groups > 1 ? dims(shape.groups, shape.filters / shape.groups,
                                          shape.channels / shape.groups)
                                   : dims(shape.filters, shape.channels);
    kernel.insert(kernel.end(), at.size.begin(), at.size.end());
    const Tag flat = shape.groups > 1 ? Tag::hwigo : Tag::hwio;
    const Tag deep = shape.groups > 1 ? Tag::dhwigo : Tag::dhwio;
    keras_kernel_ = {kernel, dnnl_type(element), at.size.size() == 2 ? flat : deep};
    const Layout any_kernel(kernel, dnnl_type(element), Tag::any);
    if (shape.has_bias) bias_ = {dims(shape.filters), dnnl::memory::data_type::f32, Tag::a};

    const Avoid unsound = [&](auto name) { return is_unsound(name, shape); };
    dnnl::post_ops after;
    if (shape.rectify) append_relu(after);
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(after);
    const auto forward = plan_forward<dnnl::convolution_forward>(
        dnnl_engine(), unsound, attributes, dnnl::prop_kind::forward_training, kAlgorithm, at.input,
        any_kernel, bias_, at.output, at.strides, at.gaps, at.before, at.after);
    if (pass_ == Convolution::Pass::kForward) {
      primitive_ = dnnl::convolution_forward(forward);
      packed_ = forward.weights_desc();
    } else if (pass_ == Convolution::Pass::kToInput) {
      const auto plan = plan_backward<dnnl::convolution_backward_data>(
          dnnl_engine(), unsound, forward, kAlgorithm, at.input, any_kernel, at.output, at.strides,
          at.gaps, at.before, at.after);
      primitive_ = dnnl::convolution_backward_data(plan);
      packed_ = plan.weights_desc();
    } else {
      const auto plan = plan_backward<dnnl::convolution_backward_weights>(
          dnnl_engine(), unsound, forward, kAlgorithm, at.input, any_kernel, bias_, at.output,
          at.strides, at.gaps, at.before, at.after);
      primitive_ = dnnl::convolution_backward_weights(plan);
      packed_ = plan.diff_weights_desc();
    }
    const bool unpacks = pass_ == Convolution::Pass::kToKernel;
    reorder_ = dnnl::reorder(
        dnnl::reorder::primitive_desc(dnnl_engine(), unpacks ? packed_ : keras_kernel_,
                                      dnnl_engine(), unpacks ? keras_kernel_ : packed_));
  }

  std::size_t workspace_bytes() const override { return packed_.get_size(); }

  void run(std::span<void* const> arrays, std::byte* workspace) override {
    const dnnl::memory packed = view(packed_, workspace);
    if (pass_ == Convolution::Pass::kToKernel) {
      execute(primitive_, {{DNNL_ARG_SRC, view(geometry_.input, arrays[0])},
                           {DNNL_ARG_DIFF_DST, view(geometry_.output, arrays[1])},
                           {DNNL_ARG_DIFF_WEIGHTS, packed}});
      return execute(reorder_,
                     {{DNNL_ARG_FROM, packed}, {DNNL_ARG_TO, view(keras_kernel_, arrays[2])}});
    }
    execute(reorder_, {{DNNL_ARG_FROM, view(keras_kernel_, arrays[1])}, {DNNL_ARG_TO, packed}});
    if (pass_ == Convolution::Pass::kToInput) {
      return execute(primitive_, {{DNNL_ARG_DIFF_DST, view(geometry_.output, arrays[0])},
                                  {DNNL_ARG_WEIGHTS, packed},
                                  {DNNL_ARG_DIFF_SRC, view(geometry_.input, arrays[2])}});
    }
    execute(primitive_, {{DNNL_ARG_SRC, view(geometry_.input, arrays[0])},
                         {DNNL_ARG_WEIGHTS, packed},
                         {DNNL_ARG_BIAS, view(bias_, arrays.size() > 3 ? arrays[2] : nullptr)},
                         {DNNL_ARG_DST, view(geometry_.output, arrays.back())}});
  }

 private:
  static constexpr dnnl::algorithm kAlgorithm = dnnl::algorithm::convolution_direct;

  Convolution::Pass pass_;
  Geometry geometry_;
  Layout keras_kernel_;
  Layout packed_;
  Layout bias_;
  dnnl::primitive primitive_;
  dnnl::reorder reorder_;
};

}  // namespace

std::unique_ptr<Task> make_cpu_task(const Convolution& convolution, Element element) {
  if (element == Element::kFloat32) {
    if (auto task = make_winograd_task(convolution)) return task;
  }
  return std::make_unique<DnnlConvolution>(convolution, element);
}

}  // namespace stoker::trainer
