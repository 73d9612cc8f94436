#include "trainer/model/elementwise.hpp"

#include "common/plan/permutation.hpp"

namespace stoker::trainer {
namespace {

class ActivationOperation final : public Operation {
 public:
  ActivationOperation(Backend& backend, ActivationKind kind, float alpha, std::size_t count)
      : backend_(backend), kind_(kind), alpha_(alpha), count_(count) {}

  std::string_view name() const override { return "activation"; }

  void forward(const Call& call) override {
    backend_.run(Activate{count_, kind_, alpha_, call.inputs[0], call.output});
  }

  void backward(const Call& call) override {
    backend_.run(ActivateBackward{count_, kind_, alpha_, call.inputs[0], call.output,
                                  call.output_gradient, call.input_gradients[0]});
  }

 private:
  Backend& backend_;
  ActivationKind kind_;
  float alpha_;
  std::size_t count_;
};

class RectifierOperation final : public Operation {
 public:
  RectifierOperation(Backend& backend, const Rectifier& rule, std::size_t count)
      : backend_(backend), rule_(rule), count_(count) {}

  std::string_view name() const override { return "activation"; }

  void forward(const Call& call) override {
    backend_.run(Rectify{count_, rule_, call.inputs[0], call.output});
  }

  void backward(const Call& call) override {
    backend_.run(RectifyBackward{count_, rule_, call.inputs[0], call.output_gradient,
                                 call.input_gradients[0]});
  }

 private:
  Backend& backend_;
  Rectifier rule_;
  std::size_t count_;
};

class PreluOperation final : public Operation {
 public:
  PreluOperation(Backend& backend, std::size_t rows, std::size_t width)
      : backend_(backend), rows_(rows), width_(width) {}

  std::string_view name() const override { return "activation"; }

  void forward(const Call& call) override { leak(call, call.inputs[0], call.output); }

  void backward(const Call& call) override {
    if (float* gradient = call.input_gradients[0]) leak(call, call.output_gradient, gradient);
    if (float* gradient = call.input_gradients[1]) {
      backend_.sum_columns(LeakSlopes{rows_, width_, call.inputs[0], call.output_gradient},
                           gradient, nullptr);
    }
  }

 private:
  void leak(const Call& call, const float* values, float* output) {
    backend_.run(LeakByChannel{rows_, width_, call.inputs[1], call.inputs[0], values, output});
  }

  Backend& backend_;
  std::size_t rows_;
  std::size_t width_;
};

class RescalingOperation final : public Operation {
 public:
  RescalingOperation(Backend& backend, std::size_t rows, const std::vector<float>& scales,
                     const std::vector<float>& offsets)
      : backend_(backend),
        rows_(rows),
        width_(scales.size()),
        scales_(backend.allocate(width_)),
        offsets_(backend.allocate(width_)) {
    backend.write(scales, scales_.get());
    backend.write(offsets, offsets_.get());
  }

  std::string_view name() const override { return "rescaling"; }

  void forward(const Call& call) override {
    backend_.run(
        Rescale{rows_, width_, scales_.get(), offsets_.get(), call.inputs[0], call.output});
  }

  void backward(const Call& call) override {
    backend_.run(Rescale{rows_, width_, scales_.get(), nullptr, call.output_gradient,
                         call.input_gradients[0]});
  }

 private:
  Backend& backend_;
  std::size_t rows_;
  std::size_t width_;
  DeviceArray scales_;
  DeviceArray offsets_;
};

class WeightedSumOperation final : public Operation {
 public:
  WeightedSumOperation(Backend& backend, std::size_t count, const std::vector<float>& factors)
      : backend_(backend), count_(count), factors_(factors) {}

  std::string_view name() const override { return "sum"; }

  void forward(const Call& call) override {
    if (factors_.size() == 1) scale(factors_[0], call.inputs[0], call.output);
    for (std::size_t i = 1; i < factors_.size(); ++i) {
      backend_.run(Combine{count_, i == 1 ? factors_[0] : 1, i == 1 ? call.inputs[0] : call.output,
                           factors_[i], call.inputs[i], call.output});
    }
  }

  void backward(const Call& call) override {
    for (std::size_t i = 0; i < factors_.size(); ++i) {
      if (float* gradient = call.input_gradients[i]) {
        scale(factors_[i], call.output_gradient, gradient);
      }
    }
  }

 private:
  void scale(float factor, const float* input, float* output) {
    backend_.run(Combine{count_, factor, input, 0, nullptr, output});
  }

  Backend& backend_;
  std::size_t count_;
  std::vector<float> factors_;
};

class DropoutOperation final : public Operation {
 public:
  DropoutOperation(Backend& backend, const DropoutSettings& settings, std::size_t samples)
      : backend_(backend), settings_(settings), rows_(samples * settings.rows) {}

  std::string_view name() const override { return "dropout"; }

  void forward(const Call& call) override { drop(call, call.inputs[0], call.output); }

  void backward(const Call& call) override {
    drop(call, call.output_gradient, call.input_gradients[0]);
  }

 private:
  void drop(const Call& call, const float* input, float* output) {
    if (!call.training) {
      backend_.run(Combine{rows_ * settings_.width, 1, input, 0, nullptr, output});
      return;
    }
    const std::uint64_t key = derive_key(
        {settings_.seed.value_or(call.training->seed), settings_.number, call.training->number});
    backend_.run(Drop{rows_, settings_.width, settings_.rows, key,
                      static_cast<std::uint32_t>(settings_.rate * 0x1p32),
                      static_cast<float>(1 / (1 - settings_.rate)), input, output});
  }

  Backend& backend_;
  DropoutSettings settings_;
  std::size_t rows_;
};

}  // namespace

OperationFactory activation_operation(ActivationKind kind, float alpha, std::size_t size) {
  return [=](Backend& backend, std::size_t samples) {
    return std::make_unique<ActivationOperation>(backend, kind, alpha, samples * size);
  };
}

OperationFactory rectifier_operation(const Rectifier& rule, std::size_t size) {
  return [=](Backend& backend, std::size_t samples) {
    return std::make_unique<RectifierOperation>(backend, rule, samples * size);
  };
}

OperationFactory prelu_operation(std::size_t rows, std::size_t width) {
  return [=](Backend& backend, std::size_t samples) {
    return std::make_unique<PreluOperation>(backend, samples * rows, width);
  };
}

OperationFactory rescaling_operation(const std::vector<float>& scales,
                                     const std::vector<float>& offsets) {
  return [=](Backend& backend, std::size_t samples) {
    return std::make_unique<RescalingOperation>(backend, samples, scales, offsets);
  };
}

OperationFactory weighted_sum_operation(std::size_t size, const std::vector<float>& factors) {
  return [=](Backend& backend, std::size_t samples) {
    return std::make_unique<WeightedSumOperation>(backend, samples * size, factors);
  };
}

OperationFactory dropout_operation(const DropoutSettings& settings) {
  return [=](Backend& backend, std::size_t samples) {
    return std::make_unique<DropoutOperation>(backend, settings, samples);
  };
}

}  // namespace stoker::trainer
