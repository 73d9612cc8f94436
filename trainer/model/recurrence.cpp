#include "trainer/model/recurrence.hpp"

namespace stoker::trainer {
namespace {

// The input's part of every step's gates is one product, and so is each weight's gradient. That
// leaves a product and a kernel for each step.
class ComposedRecurrence final : public Recurrence {
 public:
  ComposedRecurrence(Backend& backend, const RecurrenceShape& shape)
      : backend_(backend),
        shape_(shape),
        is_lstm_(shape.cell == CellKind::kLstm),
        rows_(shape.steps * shape.samples),
        state_floats_(shape.samples * shape.units),
        zeros_(backend.allocate(state_floats_)),
        carried_gradient_(backend.allocate(state_floats_)) {}

  std::size_t scratch_floats() const override {
    return all_gate_floats() + rows_ * (is_lstm_ ? shape_.units : shape_.gate_floats());
  }

  void forward(const float* input, CellWeights<const float> weights, float* states,
               float* scratch) override {
    use(scratch);
    const std::size_t width = shape_.gate_floats();
    backend_.multiply({rows_, width, shape_.width}, input, weights.kernel, gates_);
    for (std::size_t step = 0; step < shape_.steps; ++step) {
      const float* previous = before(states, step);
      backend_.multiply(
          {.rows = shape_.samples, .columns = width, .depth = shape_.units, .accumulate = is_lstm_},
          previous, weights.recurrent_kernel, state_sums(step));
      if (is_lstm_) {
        backend_.run(LstmStep{shape_.samples, shape_.units, shape_.activation, weights.bias,
                              before(kept_, step), gates(step), at(kept_, step), at(states, step)});
      } else {
        backend_.run(GruStep{shape_.samples, shape_.units, shape_.activation, weights.bias,
                             previous, gates(step), state_sums(step), at(states, step)});
      }
    }
  }

  void backward(const float* input, CellWeights<const float> weights, const float* states,
                float* state_gradients, float* input_gradient, CellWeights<float> weight_gradients,
                float* scratch) override {
    use(scratch);
    const std::size_t width = shape_.gate_floats();
    for (std::size_t step = shape_.steps; step-- > 0;) {
      step_back(step, states, state_gradients);
      if (step == 0) break;
      backend_.multiply({.rows = shape_.samples,
                         .columns = shape_.units,
                         .depth = width,
                         .b_transposed = true,
                         .accumulate = true},
                        state_sums(step), weights.recurrent_kernel, at(state_gradients, step - 1));
    }
    if (input_gradient != nullptr) {
      backend_.multiply(
          {.rows = rows_, .columns = shape_.width, .depth = width, .b_transposed = true}, gates_,
          weights.kernel, input_gradient);
    }
    if (weight_gradients.kernel != nullptr) find_weight_gradients(input, states, weight_gradients);
  }

 private:
  std::size_t all_gate_floats() const { return aligned_floats(rows_ * shape_.gate_floats()); }

  void use(float* scratch) {
    gates_ = scratch;
    kept_ = scratch + all_gate_floats();
  }

  void step_back(std::size_t step, const float* states, float* state_gradients) {
    float* carried = carried_gradient_.get();
    if (is_lstm_) {
      backend_.run(LstmStepBackward{shape_.samples, shape_.units, shape_.activation,
                                    before(kept_, step), at(kept_, step), at(state_gradients, step),
                                    step + 1 == shape_.steps ? zeros_.get() : carried, carried,
                                    gates(step)});
    } else {
      backend_.run(GruStepBackward{shape_.samples, shape_.units, shape_.activation,
                                   before(states, step), at(state_gradients, step),
                                   step > 0 ? at(state_gradients, step - 1) : carried, gates(step),
                                   state_sums(step)});
    }
  }

  void find_weight_gradients(const float* input, const float* states, CellWeights<float> into) {
    const std::size_t width = shape_.gate_floats();
    backend_.multiply(
        {.rows = shape_.width, .columns = width, .depth = rows_, .a_transposed = true}, input,
        gates_, into.kernel);
    if (shape_.steps > 1) {
      backend_.multiply({.rows = shape_.units,
                         .columns = width,
                         .depth = rows_ - shape_.samples,
                         .a_transposed = true},
                        states, state_sums(1), into.recurrent_kernel);
    } else {
      backend_.run(Fill{shape_.units * width, 0, into.recurrent_kernel});
    }
    backend_.sum_columns(ColumnValues{rows_, width, gates_}, into.bias, nullptr);
    if (!is_lstm_) {
      backend_.sum_columns(ColumnValues{rows_, width, kept_}, into.bias + width, nullptr);
    }
  }

  template <typename Float>
  Float* at(Float* states, std::size_t step) const {
    return states + step * state_floats_;
  }
  const float* before(const float* states, std::size_t step) const {
    return step == 0 ? zeros_.get() : at(states, step - 1);
  }
  float* gates(std::size_t step) const { return at(gates_, step * shape_.gates()); }

  // Where the previous state's product goes. A GRU needs it apart from the input's.
  float* state_sums(std::size_t step) const {
    return is_lstm_ ? gates(step) : at(kept_, step * shape_.gates());
  }

  Backend& backend_;
  RecurrenceShape shape_;
  bool is_lstm_;
  std::size_t rows_;
  std::size_t state_floats_;
  float* gates_ = nullptr;
  float* kept_ = nullptr;  // for each step, an LSTM's memory or a GRU's echoes
  DeviceArray zeros_;
  DeviceArray carried_gradient_;  // of an LSTM's memory, or of a GRU's first state
};

// Puts the steps first, runs a recurrence, and puts the samples first again.
class RecurrentOperation final : public Operation {
 public:
  RecurrentOperation(Backend& backend, const RecurrenceSettings& settings)
      : backend_(backend),
        settings_(settings),
        shape_(settings.shape),
        recurrence_(make_recurrence(backend, shape_)),
        zero_bias_(backend.allocate(shape_.bias_rows() * shape_.gate_floats())),
        unwanted_gradient_(backend.allocate(shape_.bias_rows() * shape_.gate_floats())) {}

  std::string_view name() const override { return "recurrence"; }
  bool has_inner_corners() const override { return shape_.activation == CellActivation::kRelu; }

  std::size_t scratch_floats() const override {
    return 2 * input_floats() + 2 * state_floats() + recurrence_->scratch_floats();
  }

  void forward(const Call& call) override {
    const Arrays own = arrays_in(call.scratch);
    swap(shape_.width, settings_.read_backwards, true, call.inputs[0], own.input);
    recurrence_->forward(own.input, weights(call), own.states, own.rest);
    if (settings_.return_sequences) {
      swap(shape_.units, settings_.write_backwards, false, own.states, call.output);
    } else {
      copy_state(own.states + last_state_start(), call.output);
    }
  }

  void backward(const Call& call) override {
    const Arrays own = arrays_in(call.scratch);
    if (settings_.return_sequences) {
      swap(shape_.units, settings_.write_backwards, true, call.output_gradient,
           own.state_gradients);
    } else {
      backend_.run(Fill{last_state_start(), 0, own.state_gradients});
      copy_state(call.output_gradient, own.state_gradients + last_state_start());
    }
    const std::vector<float*>& wanted = call.input_gradients;
    recurrence_->backward(
        own.input, weights(call), own.states, own.state_gradients,
        wanted[0] != nullptr ? own.input_gradient : nullptr,
        {wanted[1], wanted[2], settings_.has_bias ? wanted[3] : unwanted_gradient_.get()},
        own.rest);
    if (wanted[0] != nullptr) {
      swap(shape_.width, settings_.read_backwards, false, own.input_gradient, wanted[0]);
    }
  }

 private:
  struct Arrays {
    float* input;
    float* input_gradient;
    float* states;
    float* state_gradients;
    float* rest;
  };

  Arrays arrays_in(float* scratch) const {
    float* states = scratch + 2 * input_floats();
    return {scratch, scratch + input_floats(), states, states + state_floats(),
            states + 2 * state_floats()};
  }

  std::size_t input_floats() const { return aligned_floats(rows() * shape_.width); }
  std::size_t state_floats() const { return aligned_floats(rows() * shape_.units); }
  std::size_t rows() const { return shape_.steps * shape_.samples; }
  std::size_t last_state_start() const { return (rows() - shape_.samples) * shape_.units; }

  CellWeights<const float> weights(const Call& call) const {
    return {call.inputs[1], call.inputs[2], settings_.has_bias ? call.inputs[3] : zero_bias_.get()};
  }

  void swap(std::size_t width, bool reverse, bool to_steps_first, const float* from, float* to) {
    backend_.run(
        SwapTime{rows(), width, shape_.samples, shape_.steps, reverse, to_steps_first, from, to});
  }

  void copy_state(const float* from, float* to) {
    backend_.copy_rows({shape_.samples, shape_.units, shape_.units, shape_.units}, from, to);
  }

  Backend& backend_;
  RecurrenceSettings settings_;
  RecurrenceShape shape_;
  std::unique_ptr<Recurrence> recurrence_;
  DeviceArray zero_bias_;
  DeviceArray unwanted_gradient_;
};

}  // namespace

OperationFactory recurrent_operation(const RecurrenceSettings& settings) {
  return [=](Backend& backend, std::size_t samples) {
    RecurrenceSettings sized = settings;
    sized.shape.samples = samples;
    return std::make_unique<RecurrentOperation>(backend, sized);
  };
}

std::unique_ptr<Recurrence> make_recurrence(Backend& backend, const RecurrenceShape& shape) {
  if (auto own = backend.recurrence(shape)) return own;
  return std::make_unique<ComposedRecurrence>(backend, shape);
}

}  // namespace stoker::trainer
