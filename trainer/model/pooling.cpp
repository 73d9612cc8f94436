#include "trainer/model/pooling.hpp"

namespace stoker::trainer {
namespace {

constexpr std::size_t kSliceTaps = 256;

class ComposedPooling final : public Pooling {
 public:
  ComposedPooling(Backend& backend, const PoolingShape& shape)
      : backend_(backend),
        shape_(shape),
        windows_(shape.samples * shape.window.output_positions()),
        width_(shape.window.channels),
        slices_((std::min(shape.window.rows.size, shape.window.rows.input) *
                     std::min(shape.window.columns.size, shape.window.columns.input) +
                 kSliceTaps - 1) /
                kSliceTaps),
        winners_(allocate_winners(windows_)) {
    if (slices_ > 1) {
      sliced_ = {allocate(windows_ * slices_), allocate_winners(windows_ * slices_)};
    }
  }

  void forward(const float* input, float* output) override {
    const PooledArrays whole{output, winners_};
    backend_.run(PoolSlices{windows_ * slices_, width_, shape_.window, shape_.kind, slices_, input,
                            slices_ > 1 ? sliced_ : whole});
    if (slices_ > 1) {
      backend_.run(JoinSlices{windows_, width_, shape_.kind, slices_, sliced_, whole});
    }
  }

  void backward(const float* output_gradient, float* input_gradient) override {
    backend_.run(PoolBackward{shape_.samples * shape_.window.input_positions(), width_,
                              shape_.window, winners_, output_gradient, input_gradient});
  }

 private:
  float* allocate(std::size_t rows) {
    return arrays_.emplace_back(backend_.allocate(rows * width_)).get();
  }

  std::uint32_t* allocate_winners(std::size_t rows) {
    if (shape_.kind != PoolingKind::kMax) return nullptr;
    return reinterpret_cast<std::uint32_t*>(allocate(rows));
  }

  Backend& backend_;
  PoolingShape shape_;
  std::size_t windows_;
  std::size_t width_;
  std::size_t slices_;
  std::vector<DeviceArray> arrays_;
  std::uint32_t* winners_;
  PooledArrays sliced_{};
};

class PoolingOperation final : public Operation {
 public:
  PoolingOperation(Backend& backend, const PoolingShape& shape)
      : pooling_(make_pooling(backend, shape)) {}

  std::string_view name() const override { return "pooling"; }

  void forward(const Call& call) override { pooling_->forward(call.inputs[0], call.output); }

  void backward(const Call& call) override {
    pooling_->backward(call.output_gradient, call.input_gradients[0]);
  }

 private:
  std::unique_ptr<Pooling> pooling_;
};

}  // namespace

OperationFactory pooling_operation(const PoolingShape& shape) {
  return [=](Backend& backend, std::size_t samples) {
    return std::make_unique<PoolingOperation>(backend,
                                              PoolingShape{samples, shape.window, shape.kind});
  };
}

std::unique_ptr<Pooling> make_pooling(Backend& backend, const PoolingShape& shape) {
  if (auto own = backend.pooling(shape)) return own;
  return std::make_unique<ComposedPooling>(backend, shape);
}

}  // namespace stoker::trainer
