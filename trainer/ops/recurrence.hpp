#pragma once

#include "trainer/graph/graph.hpp"

namespace stoker::trainer::ops {

// As in Keras: (width, gates), (units, gates), and (gates) or for a GRU (2, gates).
struct CellWeights {
  Tensor kernel;
  Tensor recurrent_kernel;
  Tensor bias;
};

// The states (steps, samples, units) of an LSTM, or of a GRU with `reset_after`, that starts from
// zeros and reads (steps, samples, width). It is one operation however many the steps are.
Tensor recur(Tensor x, const CellWeights& weights, CellKind cell, CellActivation activation);

}  // namespace stoker::trainer::ops
