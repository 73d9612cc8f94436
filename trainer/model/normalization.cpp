#include "trainer/model/normalization.hpp"

namespace stoker::trainer {
namespace {

// Two passes over the data in each direction.
class ComposedNormalization final : public Normalization {
 public:
  ComposedNormalization(Backend& backend, const NormalizationShape& shape)
      : backend_(backend), rows_(shape.rows()), width_(shape.channels), epsilon_(shape.epsilon) {}

  void forward(const float* input, const float* scales, const float* offsets,
               ChannelStatistics statistics, float* output) override {
    const float* first_row = input;
    backend_.sum_columns(ColumnMoments{rows_, width_, first_row, input}, statistics.means,
                         statistics.inverse_deviations);
    backend_.run(FinishMoments{width_, static_cast<float>(rows_), epsilon_, first_row, statistics});
    backend_.run(Normalize{rows_, width_, statistics.means, statistics.inverse_deviations, scales,
                           offsets, input, output});
  }

  void backward(const float* input, const float* scales, ChannelStatistics statistics,
                const float* output_gradient, float* input_gradient, float* scale_gradient,
                float* offset_gradient) override {
    backend_.sum_columns(NormalizationSlopes{rows_, width_, statistics, input, output_gradient},
                         scale_gradient, offset_gradient);
    if (input_gradient == nullptr) return;
    backend_.run(NormalizeBackward{rows_, width_, 1 / static_cast<float>(rows_), statistics, scales,
                                   scale_gradient, offset_gradient, input, output_gradient,
                                   input_gradient});
  }

 private:
  Backend& backend_;
  std::size_t rows_;
  std::size_t width_;
  float epsilon_;
};

// A layer's scales or its offsets, or constants where it has none.
class ChannelOperand {
 public:
  ChannelOperand(Backend& backend, std::size_t channels, std::optional<std::size_t> place,
                 float constant)
      : place_(place),
        constants_(backend.allocate(channels)),
        unwanted_gradient_(backend.allocate(channels)) {
    backend.run(Fill{channels, constant, constants_.get()});
  }

  const float* values(const Call& call) const {
    return place_ ? call.inputs[*place_] : constants_.get();
  }
  float* gradient(const Call& call) const {
    return place_ ? call.input_gradients[*place_] : unwanted_gradient_.get();
  }

 private:
  std::optional<std::size_t> place_;  // among the call's inputs
  DeviceArray constants_;
  DeviceArray unwanted_gradient_;
};

class NormalizationOperation final : public Operation {
 public:
  NormalizationOperation(Backend& backend, const NormalizationSettings& settings)
      : backend_(backend),
        settings_(settings),
        rows_(settings.shape.rows()),
        width_(settings.shape.channels),
        by_batch_(settings.frozen ? nullptr : make_normalization(backend, settings.shape)),
        scales_(backend, width_, settings.has_scales ? std::optional(1U) : std::nullopt, 1),
        offsets_(backend, width_,
                 settings.has_offsets ? std::optional(settings.has_scales ? 2U : 1U) : std::nullopt,
                 0),
        means_(backend.allocate(width_)),
        gains_(backend.allocate(width_)) {}

  std::string_view name() const override { return "normalisation"; }

  void forward(const Call& call) override {
    float* moving_means = call.updated[0];
    float* moving_variances = call.updated[1];
    const float epsilon = settings_.shape.epsilon;
    if (call.training && by_batch_) {
      by_batch_->forward(call.inputs[0], scales_.values(call), offsets_.values(call), statistics(),
                         call.output);
      backend_.run(TrackStatistics{width_, static_cast<float>(settings_.momentum),
                                   static_cast<float>(1 - settings_.momentum), epsilon,
                                   statistics(), moving_means, moving_variances});
      return;
    }
    backend_.run(
        MovingGains{width_, epsilon, scales_.values(call), moving_variances, gains_.get()});
    backend_.run(Normalize{rows_, width_, moving_means, gains_.get(), nullptr,
                           offsets_.values(call), call.inputs[0], call.output});
  }

  void backward(const Call& call) override {
    if (by_batch_) {
      by_batch_->backward(call.inputs[0], scales_.values(call), statistics(), call.output_gradient,
                          call.input_gradients[0], scales_.gradient(call), offsets_.gradient(call));
    } else {
      backend_.run(Rescale{rows_, width_, gains_.get(), nullptr, call.output_gradient,
                           call.input_gradients[0]});
    }
  }

 private:
  ChannelStatistics statistics() const { return {means_.get(), gains_.get()}; }

  Backend& backend_;
  NormalizationSettings settings_;
  std::size_t rows_;
  std::size_t width_;
  std::unique_ptr<Normalization> by_batch_;
  ChannelOperand scales_;
  ChannelOperand offsets_;
  DeviceArray means_;
  DeviceArray gains_;
};

}  // namespace

OperationFactory normalization_operation(const NormalizationSettings& settings) {
  return [=](Backend& backend, std::size_t samples) {
    NormalizationSettings sized = settings;
    sized.shape.samples = samples;
    return std::make_unique<NormalizationOperation>(backend, sized);
  };
}

std::unique_ptr<Normalization> make_normalization(Backend& backend,
                                                  const NormalizationShape& shape) {
  if (auto own = backend.normalization(shape)) return own;
  return std::make_unique<ComposedNormalization>(backend, shape);
}

}  // namespace stoker::trainer
