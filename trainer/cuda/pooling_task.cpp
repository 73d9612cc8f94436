// Not cuDNN's pooling, which limits a window's size and has no rule for ties.
#include "trainer/cuda/library_tasks.hpp"

namespace stoker::trainer {
namespace {

PoolingAxis pooling_axis(const WindowAxis& axis) {
  require(axis.dilation == 1, "a pooling's window has no gaps");
  as_int(axis.pad_before + axis.input + axis.pad_after());
  return {Divisor::of(as_int(axis.input)), Divisor::of(as_int(axis.output)),
          Divisor::of(as_int(axis.stride)), static_cast<std::uint32_t>(axis.size),
          static_cast<std::uint32_t>(axis.pad_before)};
}

class GpuPooling final : public Task {
 public:
  GpuPooling(const CudaContext& context, const Pooling& shape, Element element)
      : context_(context),
        shape_(shape),
        arrays_{pooling_axis(shape.window.axes[0]), pooling_axis(shape.window.axes[1]),
                pooling_axis(shape.window.axes[2]), element},
        inputs_(as_int(shape.samples * shape.window.input_positions())),
        outputs_(as_int(shape.samples * shape.window.output_positions())),
        channels_(as_int(shape.channels)) {
    as_int(shape.channels * std::max(inputs_, outputs_));
  }

  std::optional<std::size_t> memo_bytes() const override {
    if (shape_.is_gradient) return std::nullopt;
    return shape_.kind == PoolingKind::kMax ? sizeof(std::uint32_t) * outputs_ * channels_ : 0;
  }

  void run(std::span<void* const> arrays, std::byte* /*workspace*/) override {
    arrays_.from = arrays[0];
    arrays_.to = arrays[shape_.is_gradient ? 2 : 1];
    if (shape_.kind == PoolingKind::kMax)
      arrays_.winners = static_cast<std::uint32_t*>(arrays[shape_.is_gradient ? 1 : 2]);
    if (shape_.is_gradient) return context_.run(PoolBackward{arrays_, inputs_, channels_});
    context_.run(Pool{arrays_, outputs_, channels_});
  }

 private:
  const CudaContext& context_;
  Pooling shape_;
  PoolingArrays arrays_;
  std::uint32_t inputs_;  // positions
  std::uint32_t outputs_;
  std::uint32_t channels_;
};

}  // namespace

std::unique_ptr<Task> make_cuda_task(CudaContext& context, const Pooling& pooling,
                                     Element element) {
  return std::make_unique<GpuPooling>(context, pooling, element);
}

}  // namespace stoker::trainer
