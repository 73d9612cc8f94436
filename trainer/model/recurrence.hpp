#pragma once

#include "trainer/model/operation.hpp"

namespace stoker::trainer {

struct RecurrenceSettings {
  RecurrenceShape shape;  // but for its `samples`
  bool has_bias;
  bool return_sequences;
  bool read_backwards;
  bool write_backwards;  // puts a backward layer's states back in the input's order
};

// Inputs: (steps, width) for each sample, a kernel, a recurrent kernel, and perhaps a bias.
OperationFactory recurrent_operation(const RecurrenceSettings& settings);

// The back end's own, or else one composed of its products and kernels.
std::unique_ptr<Recurrence> make_recurrence(Backend& backend, const RecurrenceShape& shape);

}  // namespace stoker::trainer
