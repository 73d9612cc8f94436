// LSTM and GRU by the equations of cuDNN's reference, and in its order of gates: input, forget, new
// and output; or reset, update and new.
#pragma once

#include <cstddef>
#include <span>

#include "tests/stand_in/numbers.hpp"

namespace stand_in {

// One layer in one direction. Its matrices are numbered as cuDNN's `linLayerID`: one for each gate
// on the input, then one for each on the state. Each is (units, what it reads), and has a bias.
struct Cell {
  bool is_lstm;
  std::size_t width;
  std::size_t units;
  bool is_persistent;
  Format factors;

  std::size_t gates() const { return is_lstm ? 4 : 3; }
  std::size_t matrices() const { return 2 * gates(); }
  std::size_t reads(std::size_t matrix) const { return matrix < gates() ? width : units; }

  // In the weight space, whose order only cudnnGetRNNWeightParams tells.
  std::size_t matrix_start(std::size_t matrix) const;
  std::size_t bias_start(std::size_t matrix) const;
  std::size_t weight_floats() const;
};

// Sequences of one length, with the steps first, from a state of zeros.
struct Recurrence {
  Cell cell;
  std::size_t steps;
  std::size_t samples;

  std::size_t rows() const { return steps * samples; }
  std::size_t reserve_floats() const;

  void forward(std::span<const float> weights, std::span<const float> input,
               std::span<float> states, std::span<float> reserve) const;
  // Turns what forward() left in the reserve into what add_weight_gradients() needs.
  void backward(std::span<const float> weights, std::span<const float> states,
                std::span<const float> state_gradients, std::span<float> input_gradient,
                std::span<float> reserve) const;
  void add_weight_gradients(std::span<const float> input, std::span<const float> states,
                            std::span<const float> reserve, std::span<float> gradients) const;
};

}  // namespace stand_in
