#pragma once

#include "trainer/cuda/divisor.hpp"

namespace stoker::trainer {

// Copies a cell's weights to cuDNN's "weight space" or from it. Its rows are those of Keras's
// kernel, then of the recurrent kernel, and then two of biases. cuDNN has each gate of each of
// those parts as a matrix of its own, with the units first.
struct MoveGates {
  struct Part {
    std::uint32_t rows;
    std::size_t starts[4];  // in the weight space, for each of Keras's gates
    float* in_keras;        // null for the second bias that Keras's LSTM lacks, which is zeros
  };

  std::uint32_t count;
  std::uint32_t width;  // gates times units
  Divisor units;
  Part parts[4];
  float* weight_space;
  bool to_cudnn;

  STOKER_PORTABLE void operator()(std::uint32_t row, std::uint32_t column) const {
    const Part* part = parts;
    while (row >= part->rows) row -= part++->rows;
    std::uint32_t gate = column;
    const std::size_t unit = units.split(gate);
    float& in_cudnn = weight_space[part->starts[gate] + unit * part->rows + row];
    if (to_cudnn) {
      in_cudnn = part->in_keras != nullptr ? part->in_keras[row * width + column] : 0;
    } else if (part->in_keras != nullptr) {
      part->in_keras[row * width + column] = in_cudnn;
    }
  }
};

}  // namespace stoker::trainer
