#include "tests/stand_in/cells.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "tests/stand_in/settings.hpp"

namespace stand_in {
namespace {

// The reserve has these for each row and unit: each matrix's sum, and then an LSTM's memory.
constexpr std::size_t kMemory = 8;
constexpr std::size_t kKeptFloats = 9;
using Kept = std::span<float, kKeptFloats>;

// Its last value says which call has filled it, and its sign by which algorithm.
constexpr float kAfterForward = 1;
constexpr float kAfterBackward = 2;

float stamp(const Cell& cell, float stage) {
  return cell.is_persistent ? -stage : stage;
}

float logistic(float x) {
  return 1 / (1 + std::exp(-x));
}

struct LstmGates {
  explicit LstmGates(Kept sums)
      : input(logistic(sums[0] + sums[4])),
        forget(logistic(sums[1] + sums[5])),
        fresh(std::tanh(sums[2] + sums[6])),
        output(logistic(sums[3] + sums[7])) {}

  float input;
  float forget;
  float fresh;
  float output;
};

struct GruGates {
  explicit GruGates(Kept sums)
      : reset(logistic(sums[0] + sums[3])),
        update(logistic(sums[1] + sums[4])),
        fresh(std::tanh(sums[2] + reset * sums[5])) {}

  float reset;
  float update;
  float fresh;
};

// These two replace the sums by their gradients. They return the gradient of what the unit carried
// into the step: an LSTM's memory, a GRU's state.
float lstm_step_back(Kept kept, float earlier_memory, float state_slope, float memory_slope) {
  const LstmGates gates(kept);
  const float bent = std::tanh(kept[kMemory]);
  memory_slope += state_slope * gates.output * (1 - bent * bent);
  kept[0] = kept[4] = memory_slope * gates.fresh * gates.input * (1 - gates.input);
  kept[1] = kept[5] = memory_slope * earlier_memory * gates.forget * (1 - gates.forget);
  kept[2] = kept[6] = memory_slope * gates.input * (1 - gates.fresh * gates.fresh);
  kept[3] = kept[7] = state_slope * bent * gates.output * (1 - gates.output);
  return memory_slope * gates.forget;
}

float gru_step_back(Kept kept, float earlier_state, float state_slope) {
  const GruGates gates(kept);
  const float fresh_slope = state_slope * (1 - gates.update) * (1 - gates.fresh * gates.fresh);
  kept[0] = kept[3] = fresh_slope * kept[5] * gates.reset * (1 - gates.reset);
  kept[1] = kept[4] =
      state_slope * (earlier_state - gates.fresh) * gates.update * (1 - gates.update);
  kept[2] = fresh_slope;
  kept[5] = fresh_slope * gates.reset;
  return state_slope * gates.update;
}

// Calls `term` for each product in a row's sums, with the sum's place in the reserve, the weight's
// place, whether the other factor is an input or a state, and its place among those.
template <typename Term>
void for_each_term(const Recurrence& run, std::size_t row, Term term) {
  const Cell& cell = run.cell;
  for (std::size_t m = 0; m < (row < run.samples ? cell.gates() : cell.matrices()); ++m) {
    const bool is_input = m < cell.gates();
    const std::size_t reads = cell.reads(m);
    const std::size_t first = (is_input ? row : row - run.samples) * reads;
    const std::size_t start = cell.matrix_start(m);
    for (std::size_t u = 0; u < cell.units; ++u) {
      const std::size_t sum = (row * cell.units + u) * kKeptFloats + m;
      for (std::size_t j = 0; j < reads; ++j) term(sum, start + u * reads + j, is_input, first + j);
    }
  }
}

}  // namespace

// Last matrix first, each after its bias, which is not the order of any cuDNN.
std::size_t Cell::bias_start(std::size_t matrix) const {
  std::size_t start = 0;
  for (std::size_t later = matrix + 1; later < matrices(); ++later) {
    start += units * (1 + reads(later));
  }
  return start;
}

std::size_t Cell::matrix_start(std::size_t matrix) const {
  return bias_start(matrix) + units;
}

std::size_t Cell::weight_floats() const {
  return matrix_start(0) + units * width;
}

std::size_t Recurrence::reserve_floats() const {
  return rows() * cell.units * kKeptFloats + 1;
}

void Recurrence::forward(std::span<const float> weights, std::span<const float> input,
                         std::span<float> states, std::span<float> reserve) const {
  const std::size_t step = samples * cell.units;
  for (std::size_t row = 0; row < rows(); ++row) {
    const std::size_t first = row * cell.units;
    for (std::size_t m = 0; m < cell.matrices(); ++m) {
      const std::span bias = weights.subspan(cell.bias_start(m), cell.units);
      for (std::size_t u = 0; u < cell.units; ++u) reserve[(first + u) * kKeptFloats + m] = bias[u];
    }
    for_each_term(*this, row, [&](auto sum, auto weight, bool is_input, auto other) {
      reserve[sum] += weights[weight] * (is_input ? input[other] : states[other]);
    });
    for (std::size_t i = first; i < first + cell.units; ++i) {
      const Kept kept = reserve.subspan(i * kKeptFloats).first<kKeptFloats>();
      if (cell.is_lstm) {
        const LstmGates gates(kept);
        const float earlier = i < step ? 0 : reserve[(i - step) * kKeptFloats + kMemory];
        kept[kMemory] = gates.forget * earlier + gates.input * gates.fresh;
        states[i] = gates.output * std::tanh(kept[kMemory]);
      } else {
        const GruGates gates(kept);
        states[i] = std::lerp(gates.fresh, i < step ? 0 : states[i - step], gates.update);
      }
    }
  }
  reserve.back() = stamp(cell, kAfterForward);
}

void Recurrence::backward(std::span<const float> weights, std::span<const float> states,
                          std::span<const float> state_gradients, std::span<float> input_gradient,
                          std::span<float> reserve) const {
  insist(reserve.back() == stamp(cell, kAfterForward),
         "the data's gradient follows a forward pass of its algorithm, once");
  const std::size_t step = samples * cell.units;
  std::vector<float> slopes(state_gradients.begin(), state_gradients.end());
  std::vector<float> memory_slopes(step);
  std::ranges::fill(input_gradient, 0.0F);
  for (std::size_t row = rows(); row-- > 0;) {
    for (std::size_t i = row * cell.units; i < (row + 1) * cell.units; ++i) {
      const Kept kept = reserve.subspan(i * kKeptFloats).first<kKeptFloats>();
      if (cell.is_lstm) {
        const float earlier = i < step ? 0 : reserve[(i - step) * kKeptFloats + kMemory];
        memory_slopes[i % step] = lstm_step_back(kept, earlier, slopes[i], memory_slopes[i % step]);
      } else {
        const float carried = gru_step_back(kept, i < step ? 0 : states[i - step], slopes[i]);
        if (i >= step) slopes[i - step] += carried;
      }
    }
    for_each_term(*this, row, [&](auto sum, auto weight, bool is_input, auto other) {
      (is_input ? input_gradient[other] : slopes[other]) += reserve[sum] * weights[weight];
    });
  }
  reserve.back() = stamp(cell, kAfterBackward);
}

void Recurrence::add_weight_gradients(std::span<const float> input, std::span<const float> states,
                                      std::span<const float> reserve,
                                      std::span<float> gradients) const {
  insist(reserve.back() == stamp(cell, kAfterBackward), "the weights' gradient follows the data's");
  for (std::size_t row = 0; row < rows(); ++row) {
    for_each_term(*this, row, [&](auto sum, auto weight, bool is_input, auto other) {
      gradients[weight] += reserve[sum] * (is_input ? input[other] : states[other]);
    });
  }
  for (std::size_t m = 0; m < cell.matrices(); ++m) {
    const std::span bias = gradients.subspan(cell.bias_start(m), cell.units);
    for (std::size_t i = 0; i < rows() * cell.units; ++i) {
      bias[i % cell.units] += reserve[i * kKeptFloats + m];
    }
  }
}

}  // namespace stand_in
