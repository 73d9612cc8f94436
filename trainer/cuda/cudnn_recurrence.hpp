// LSTM and GRU through cuDNN's RNN calls.
#pragma once

#include <memory>

#include "trainer/cuda/cudnn_context.hpp"
#include "trainer/device/backend.hpp"

namespace stoker::trainer {

// The shape's activation must be tanh.
std::unique_ptr<Recurrence> make_cudnn_recurrence(CudnnContext& context,
                                                  const RecurrenceShape& shape);

}  // namespace stoker::trainer
