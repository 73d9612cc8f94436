#include "trainer/cpu/dnnl_calls.hpp"
#include "trainer/cpu/dnnl_versions.hpp"
#include "trainer/cpu/library_tasks.hpp"

namespace stoker::trainer {
namespace {

// The memo is where each maximum was.
class DnnlPooling final : public Task {
 public:
  DnnlPooling(const Pooling& shape, Element element)
      : is_gradient_(shape.is_gradient),
        geometry_(shape.samples, shape.window, shape.channels, shape.channels, element) {
    const Geometry& at = geometry_;
    const auto algorithm = shape.kind == PoolingKind::kMax
                               ? dnnl::algorithm::pooling_max
                               : dnnl::algorithm::pooling_avg_exclude_padding;
    const auto plan = plan_forward<PoolingForward>(
        dnnl_engine(), nullptr, {}, dnnl::prop_kind::forward_training, algorithm, at.input,
        at.output, at.strides, at.size, at.gaps, at.before, at.after);
    memo_ = plan.workspace_desc();
    // Both in either pass, so that they fail together and agree on the memo.
    const auto back =
        plan_backward<PoolingBackward>(dnnl_engine(), nullptr, plan, algorithm, at.input, at.output,
                                       at.strides, at.size, at.gaps, at.before, at.after);
    primitive_ = is_gradient_ ? dnnl::primitive(back) : dnnl::primitive(plan);
  }

  std::optional<std::size_t> memo_bytes() const override {
    return is_gradient_ ? std::nullopt : std::optional(memo_.get_size());
  }

  void run(std::span<void* const> arrays, std::byte* /*workspace*/) override {
    if (is_gradient_) {
      execute(primitive_, {{DNNL_ARG_DIFF_DST, view(geometry_.output, arrays[0])},
                           {DNNL_ARG_WORKSPACE, view(memo_, arrays[1])},
                           {DNNL_ARG_DIFF_SRC, view(geometry_.input, arrays[2])}});
    } else {
      execute(primitive_, {{DNNL_ARG_SRC, view(geometry_.input, arrays[0])},
                           {DNNL_ARG_DST, view(geometry_.output, arrays[1])},
                           {DNNL_ARG_WORKSPACE, view(memo_, arrays[2])}});
    }
  }

 private:
  bool is_gradient_;
  Geometry geometry_;
  Layout memo_;
  dnnl::primitive primitive_;
};

}  // namespace

std::unique_ptr<Task> make_cpu_task(const Pooling& pooling, Element element) {
  return std::make_unique<DnnlPooling>(pooling, element);
}

}  // namespace stoker::trainer
