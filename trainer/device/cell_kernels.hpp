// One time step of Keras's LSTM and GRU, over `count` samples of `width` units.
// A row of gates has `width` values for each gate, in Keras's order.
#pragma once

#include <variant>

#include "trainer/graph/operation.hpp"

namespace stoker::trainer {

// The slope of each activation follows from its value.
STOKER_PORTABLE inline float activate_cell(CellActivation kind, float x) {
  if (kind == CellActivation::kTanh) return tanhf(x);
  return kind == CellActivation::kRelu && x < 0 ? 0 : x;
}

STOKER_PORTABLE inline float cell_slope(CellActivation kind, float y) {
  if (kind == CellActivation::kTanh) return 1 - y * y;
  return kind == CellActivation::kRelu && y <= 0 ? 0 : 1;
}

// The gates (input, forget, candidate, output) come as sums without a bias, and are left activated.
struct LstmStep {
  std::size_t count;
  std::size_t width;
  CellActivation kind;
  const float* bias;
  const float* previous_memory;
  float* gates;
  float* memory;
  float* state;

  STOKER_PORTABLE void operator()(std::size_t row, std::size_t unit) const {
    const std::size_t i = row * width + unit;
    float* gate = gates + 4 * row * width + unit;
    const float admit = sigmoid_of(gate[0] + bias[unit]);
    const float keep = sigmoid_of(gate[width] + bias[width + unit]);
    const float candidate = activate_cell(kind, gate[2 * width] + bias[2 * width + unit]);
    const float emit = sigmoid_of(gate[3 * width] + bias[3 * width + unit]);
    const float remembered = keep * previous_memory[i] + admit * candidate;
    gate[0] = admit;
    gate[width] = keep;
    gate[2 * width] = candidate;
    gate[3 * width] = emit;
    memory[i] = remembered;
    state[i] = emit * activate_cell(kind, remembered);
  }
};

// Replaces the activated gates by the gradients of their sums.
struct LstmStepBackward {
  std::size_t count;
  std::size_t width;
  CellActivation kind;
  const float* previous_memory;
  const float* memory;
  const float* state_gradient;
  const float* carried_gradient;  // the state's, from the next step
  float* memory_gradient;         // becomes the previous memory's
  float* gates;

  STOKER_PORTABLE void operator()(std::size_t row, std::size_t unit) const {
    const std::size_t i = row * width + unit;
    float* gate = gates + 4 * row * width + unit;
    const float admit = gate[0];
    const float keep = gate[width];
    const float candidate = gate[2 * width];
    const float emit = gate[3 * width];
    const float shown = activate_cell(kind, memory[i]);
    const float on_state = state_gradient[i] + carried_gradient[i];
    const float pull = memory_gradient[i] + on_state * emit * cell_slope(kind, shown);
    gate[0] = pull * candidate * admit * (1 - admit);
    gate[width] = pull * previous_memory[i] * keep * (1 - keep);
    gate[2 * width] = pull * admit * cell_slope(kind, candidate);
    gate[3 * width] = on_state * shown * emit * (1 - emit);
    memory_gradient[i] = pull * keep;
  }
};

// With `reset_after`. The gates (update, reset, candidate) come as the input's sums and are left
// activated; `echoes` are the previous state's sums. Each has a row of the bias.
struct GruStep {
  std::size_t count;
  std::size_t width;
  CellActivation kind;
  const float* bias;
  const float* previous_state;
  float* gates;
  float* echoes;
  float* state;

  STOKER_PORTABLE void operator()(std::size_t row, std::size_t unit) const {
    const std::size_t i = row * width + unit;
    float* gate = gates + 3 * row * width + unit;
    float* echo = echoes + 3 * row * width + unit;
    const float* own = bias + unit;
    const float keep = sigmoid_of(gate[0] + own[0] + echo[0] + own[3 * width]);
    const float reset = sigmoid_of(gate[width] + own[width] + echo[width] + own[4 * width]);
    const float recalled = echo[2 * width] + own[5 * width];
    const float candidate =
        activate_cell(kind, gate[2 * width] + own[2 * width] + reset * recalled);
    gate[0] = keep;
    gate[width] = reset;
    gate[2 * width] = candidate;
    echo[2 * width] = recalled;
    state[i] = keep * previous_state[i] + (1 - keep) * candidate;
  }
};

// Replaces the gates and the echoes by the gradients of their sums.
struct GruStepBackward {
  std::size_t count;
  std::size_t width;
  CellActivation kind;
  const float* previous_state;
  const float* state_gradient;
  float* carried_gradient;  // from the next step; becomes the part that bypasses the gates
  float* gates;
  float* echoes;

  STOKER_PORTABLE void operator()(std::size_t row, std::size_t unit) const {
    const std::size_t i = row * width + unit;
    float* gate = gates + 3 * row * width + unit;
    float* echo = echoes + 3 * row * width + unit;
    const float keep = gate[0];
    const float reset = gate[width];
    const float candidate = gate[2 * width];
    const float pull = state_gradient[i] + carried_gradient[i];
    const float on_candidate = pull * (1 - keep) * cell_slope(kind, candidate);
    const float on_keep = pull * (previous_state[i] - candidate) * keep * (1 - keep);
    const float on_reset = on_candidate * echo[2 * width] * reset * (1 - reset);
    gate[0] = echo[0] = on_keep;
    gate[width] = echo[width] = on_reset;
    gate[2 * width] = on_candidate;
    echo[2 * width] = on_candidate * reset;
    carried_gradient[i] = pull * keep;
  }
};

struct ClearStates {
  std::size_t count;
  std::size_t width;
  CellActivation kind;
  float* states;

  STOKER_PORTABLE void operator()(std::size_t row, std::size_t unit) const {
    states[row * width + unit] = 0;
  }
};

// A back end calls one for each row below its `count` and each unit below its `width`, in any
// order.
using CellKernel = std::variant<ClearStates, LstmStep, LstmStepBackward, GruStep, GruStepBackward>;

}  // namespace stoker::trainer
