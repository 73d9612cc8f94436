#include "trainer/device/composed_recurrence.hpp"

#include <array>

#include "trainer/graph/memory_plan.hpp"

namespace stoker::trainer {
namespace {

Step column_sums(std::size_t rows, std::size_t columns) {
  const auto width = static_cast<std::int64_t>(columns);
  return {MapKernel{{static_cast<std::int64_t>(rows), width},
                    {true, false},
                    {{Element::kFloat32, {width, 1}}, {Element::kFloat32, {0, 1}}},
                    {{Function::kLoad}},
                    {{0, 1, Fold::kSum}}},
          {{0, 0, Element::kFloat32, rows * columns}, {1, 0, Element::kFloat32, columns}},
          1};
}

// The memo has every step's gates, and then an LSTM's memories or a GRU's echoes.
class ComposedRecurrence final : public Task {
 public:
  ComposedRecurrence(Backend& backend, const Recurrence& shape)
      : backend_(backend),
        shape_(shape),
        is_lstm_(shape.cell == CellKind::kLstm),
        rows_(shape.steps * shape.samples),
        width_(shape.gate_floats()),
        state_floats_(shape.samples * shape.units),
        sum_columns_(shape.wants_weights ? backend.prepare(column_sums(rows_, width_)) : nullptr) {}

  std::size_t workspace_bytes() const override {
    return own_bytes() + (sum_columns_ ? sum_columns_->workspace_bytes() : 0);
  }

  std::optional<std::size_t> memo_bytes() const override {
    if (shape_.is_gradient) return std::nullopt;
    return rows_ * (width_ + (is_lstm_ ? shape_.units : width_)) * sizeof(float);
  }

  void run(std::span<void* const> arrays, std::byte* workspace) override {
    arrays_ = arrays;
    gates_ = array(shape_.is_gradient ? kKeptMemo : kNewMemo);
    kept_ = gates_ + rows_ * width_;
    zeros_ = reinterpret_cast<float*>(workspace);
    clear(zeros_, 3 * shape_.samples);
    if (!shape_.is_gradient) {
      backend_.multiply(MatrixProduct::dense(rows_, width_, shape_.width), array(kInput),
                        array(kKernel), gates_);
      return backend_.share_samples(shape_,
                                    [this](auto first, auto count) { forward(first, count); });
    }
    backend_.share_samples(shape_, [this](auto first, auto count) { backward(first, count); });
    if (shape_.wants_input) {
      backend_.multiply(MatrixProduct::dense(rows_, shape_.width, width_, false, true), gates_,
                        array(kKernel), array(kToInput));
    }
    if (shape_.wants_weights) find_weight_gradients(workspace + own_bytes());
  }

 private:
  enum Operand : std::uint8_t {
    kInput,
    kKernel,
    kRecurrentKernel,
    kBias,
    kStates,
    kNewMemo,
    kStateGradients = kNewMemo,
    kKeptMemo,
    kToInput,
    kToKernel,
    kToRecurrentKernel,
    kToBias,
  };

  // A state of zeros, and the gradients that are carried back to a state and a memory.
  std::size_t own_bytes() const { return aligned_bytes(3 * state_floats_ * sizeof(float)); }
  float* array(Operand operand) const { return static_cast<float*>(arrays_[operand]); }

  void clear(float* states, std::size_t rows) {
    backend_.run(ClearStates{rows, shape_.units, shape_.activation, states});
  }

  // These two take `count` samples from `first`.
  void forward(std::size_t first, std::size_t count) {
    auto echo = MatrixProduct::dense(count, width_, shape_.units);
    echo.accumulate = is_lstm_;
    for (std::size_t step = 0; step < shape_.steps; ++step) {
      const float* previous = before(array(kStates), step, first);
      float* state = at(array(kStates), step, first);
      backend_.multiply(echo, previous, array(kRecurrentKernel), state_sums(step, first));
      if (is_lstm_) {
        backend_.run(LstmStep{count, shape_.units, shape_.activation, array(kBias),
                              before(kept_, step, first), gates(step, first),
                              at(kept_, step, first), state});
      } else {
        backend_.run(GruStep{count, shape_.units, shape_.activation, array(kBias), previous,
                             gates(step, first), state_sums(step, first), state});
      }
    }
  }

  void backward(std::size_t first, std::size_t count) {
    float* carried = at(zeros_, 1, first);
    auto back = MatrixProduct::dense(count, shape_.units, width_, false, true);
    back.accumulate = !is_lstm_;
    for (std::size_t step = shape_.steps; step-- > 0;) {
      const float* pull = at(array(kStateGradients), step, first);
      if (is_lstm_) {
        backend_.run(LstmStepBackward{count, shape_.units, shape_.activation,
                                      before(kept_, step, first), at(kept_, step, first), pull,
                                      carried, at(zeros_, 2, first), gates(step, first)});
      } else {
        backend_.run(GruStepBackward{count, shape_.units, shape_.activation,
                                     before(array(kStates), step, first), pull, carried,
                                     gates(step, first), state_sums(step, first)});
      }
      if (step > 0)
        backend_.multiply(back, state_sums(step, first), array(kRecurrentKernel), carried);
    }
  }

  void find_weight_gradients(std::byte* workspace) {
    backend_.multiply(MatrixProduct::dense(shape_.width, width_, rows_, true), array(kInput),
                      gates_, array(kToKernel));
    if (shape_.steps > 1) {
      backend_.multiply(MatrixProduct::dense(shape_.units, width_, rows_ - shape_.samples, true),
                        array(kStates), state_sums(1, 0), array(kToRecurrentKernel));
    } else {
      clear(array(kToRecurrentKernel), width_);
    }
    sum_columns_->run(std::array<void*, 2>{gates_, array(kToBias)}, workspace);
    if (!is_lstm_)
      sum_columns_->run(std::array<void*, 2>{kept_, array(kToBias) + width_}, workspace);
  }

  float* at(float* states, std::size_t step, std::size_t sample) const {
    return states + (step * shape_.samples + sample) * shape_.units;
  }
  float* before(float* states, std::size_t step, std::size_t sample) const {
    return step == 0 ? zeros_ : at(states, step - 1, sample);
  }
  float* gates(std::size_t step, std::size_t sample) const {
    return gates_ + (step * shape_.samples + sample) * width_;
  }

  // Where the previous state's product goes. A GRU needs it apart from the input's.
  float* state_sums(std::size_t step, std::size_t sample) const {
    return (is_lstm_ ? gates_ : kept_) + (step * shape_.samples + sample) * width_;
  }

  Backend& backend_;
  Recurrence shape_;
  bool is_lstm_;
  std::size_t rows_;
  std::size_t width_;
  std::size_t state_floats_;
  std::unique_ptr<Task> sum_columns_;
  // Of the run under way.
  std::span<void* const> arrays_;
  float* gates_ = nullptr;
  float* kept_ = nullptr;
  float* zeros_ = nullptr;
};

}  // namespace

std::unique_ptr<Task> compose_recurrence(Backend& backend, const Recurrence& recurrence) {
  return std::make_unique<ComposedRecurrence>(backend, recurrence);
}

}  // namespace stoker::trainer
