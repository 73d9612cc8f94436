// One time step of Keras's LSTM and GRU, over `count` samples of `width` units, and the copies
// around a recurrence. A row of gates has `width` values for each gate, in Keras's order.
#pragma once

#include <cstdint>

#include "trainer/device/activation_kernels.hpp"

namespace stoker::trainer {

// A cell's own activation; its gates' is the sigmoid. The slope of each follows from its value.
enum class CellActivation : std::uint8_t { kTanh, kRelu, kLinear };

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
  static constexpr CellActivation kLastKind = CellActivation::kLinear;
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
    const float admit = sigmoid(gate[0] + bias[unit]);
    const float keep = sigmoid(gate[width] + bias[width + unit]);
    const float candidate = activate_cell(kind, gate[2 * width] + bias[2 * width + unit]);
    const float emit = sigmoid(gate[3 * width] + bias[3 * width + unit]);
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
  static constexpr CellActivation kLastKind = CellActivation::kLinear;
  std::size_t count;
  std::size_t width;
  CellActivation kind;
  const float* previous_memory;
  const float* memory;
  const float* state_gradient;
  const float* memory_gradient;
  float* previous_memory_gradient;  // may be the same array
  float* gates;

  STOKER_PORTABLE void operator()(std::size_t row, std::size_t unit) const {
    const std::size_t i = row * width + unit;
    float* gate = gates + 4 * row * width + unit;
    const float admit = gate[0];
    const float keep = gate[width];
    const float candidate = gate[2 * width];
    const float emit = gate[3 * width];
    const float shown = activate_cell(kind, memory[i]);
    const float pull = memory_gradient[i] + state_gradient[i] * emit * cell_slope(kind, shown);
    gate[0] = pull * candidate * admit * (1 - admit);
    gate[width] = pull * previous_memory[i] * keep * (1 - keep);
    gate[2 * width] = pull * admit * cell_slope(kind, candidate);
    gate[3 * width] = state_gradient[i] * shown * emit * (1 - emit);
    previous_memory_gradient[i] = pull * keep;
  }
};

// With `reset_after`. The gates (update, reset, candidate) come as the input's sums and are left
// activated; `echoes` are the previous state's sums. Each has a row of the bias.
struct GruStep {
  static constexpr CellActivation kLastKind = CellActivation::kLinear;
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
    const float keep = sigmoid(gate[0] + own[0] + echo[0] + own[3 * width]);
    const float reset = sigmoid(gate[width] + own[width] + echo[width] + own[4 * width]);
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
  static constexpr CellActivation kLastKind = CellActivation::kLinear;
  std::size_t count;
  std::size_t width;
  CellActivation kind;
  const float* previous_state;
  const float* state_gradient;
  float* previous_state_gradient;  // gains the part that bypasses the gates
  float* gates;
  float* echoes;

  STOKER_PORTABLE void operator()(std::size_t row, std::size_t unit) const {
    const std::size_t i = row * width + unit;
    float* gate = gates + 3 * row * width + unit;
    float* echo = echoes + 3 * row * width + unit;
    const float keep = gate[0];
    const float reset = gate[width];
    const float candidate = gate[2 * width];
    const float pull = state_gradient[i];
    const float on_candidate = pull * (1 - keep) * cell_slope(kind, candidate);
    const float on_keep = pull * (previous_state[i] - candidate) * keep * (1 - keep);
    const float on_reset = on_candidate * echo[2 * width] * reset * (1 - reset);
    gate[0] = echo[0] = on_keep;
    gate[width] = echo[width] = on_reset;
    gate[2 * width] = on_candidate;
    echo[2 * width] = on_candidate * reset;
    previous_state_gradient[i] += pull * keep;
  }
};

// Copies between Keras's (samples, steps, width) and a recurrence's (steps, samples, width).
struct SwapTime {
  std::size_t count;  // samples times steps
  std::size_t width;
  std::size_t samples;
  std::size_t steps;
  bool reverse;
  bool to_steps_first;
  const float* input;
  float* output;

  STOKER_PORTABLE void operator()(std::size_t row, std::size_t c) const {
    const std::size_t step = row / samples;
    const std::size_t other = row % samples * steps + (reverse ? steps - 1 - step : step);
    output[(to_steps_first ? row : other) * width + c] =
        input[(to_steps_first ? other : row) * width + c];
  }
};

// Copies between Keras's (rows, gates x units) and cuDNN's one (units, rows) matrix for each gate.
struct MoveGates {
  std::size_t count;  // rows
  std::size_t width;  // gates times units
  std::size_t units;
  std::size_t starts[4];  // of each of Keras's gates in cuDNN's array
  bool to_cudnn;
  const float* input;
  float* output;

  STOKER_PORTABLE void operator()(std::size_t row, std::size_t c) const {
    const std::size_t in_keras = row * width + c;
    const std::size_t in_cudnn = starts[c / units] + c % units * count + row;
    output[to_cudnn ? in_cudnn : in_keras] = input[to_cudnn ? in_keras : in_cudnn];
  }
};

}  // namespace stoker::trainer
