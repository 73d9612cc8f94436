#pragma once

#include "trainer/device/backend.hpp"

namespace stoker::trainer {

// The input's part of every step's gates is one product, and so is each weight's gradient. That
// leaves a product and a kernel for each step.
std::unique_ptr<Task> compose_recurrence(Backend& backend, const Recurrence& recurrence);

}  // namespace stoker::trainer
