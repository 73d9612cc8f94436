// The cells of recurrent layers, and how each runs over a sequence.
#pragma once

#include <optional>

#include "trainer/keras/layers/activations.hpp"
#include "trainer/keras/layers/dropout.hpp"
#include "trainer/keras/layers/windows.hpp"

namespace stoker::trainer {

enum class CellForm : std::uint8_t { kSimple, kLstm, kGru };

struct Sequence {
  Tensor steps;  // (samples, steps, ...)
  bool is_read_backwards = false;
  std::vector<Tensor> first_state;  // or none, for zeros
  std::optional<Tensor> mask;       // (samples, steps, 1)
  bool zeroes_masked_outputs = false;
};

struct CellRun {
  Tensor outputs;  // (steps, samples, ...), in the order of reading
  Tensor last_output;
  std::vector<Tensor> last_state;  // an LSTM's second only if it was asked for
};

struct Cell {
  // With `window_axes`, it convolves along so many where another multiplies.
  Cell(LayerOptions& options, CellForm its_form, std::size_t window_axes = 0);

  std::size_t gates() const {
    return form == CellForm::kSimple ? 1 : form == CellForm::kGru ? 3 : 4;
  }
  std::size_t states() const { return form == CellForm::kLstm ? 2 : 1; }
  std::size_t sample_axes() const { return 2 + (window ? window->size.size() : 0); }
  void freeze() { kernel.trainable = recurrent_kernel.trainable = bias.trainable = false; }

  // `group` is the place of its weights among its layer's, such as "cell/".
  CellRun run(const LayerCall& call, const std::string& group, const Sequence& sequence,
              bool wants_state) const;

  CellForm form;
  std::uint64_t units;
  Activation activation;
  Activation gate_activation;
  bool has_bias;
  bool resets_after;
  WeightOptions kernel;
  WeightOptions recurrent_kernel;
  WeightOptions bias;
  DropoutOptions dropout;
  DropoutOptions recurrent_dropout;
  std::optional<WindowOptions> window;
};

// Refuses more steps than a graph should have operations for, one by one.
void require_unrollable(const LayerCall& call, std::uint64_t steps);

// Without that axis.
Tensor step_of(Tensor x, std::size_t axis, std::uint64_t step);

}  // namespace stoker::trainer
