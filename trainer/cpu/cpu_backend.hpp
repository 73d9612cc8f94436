#pragma once

#include <memory>

#include "trainer/device/backend.hpp"

namespace stoker::trainer {

// Computes on the calling thread's OpenMP team; see start_compute_threads().
std::unique_ptr<Backend> open_cpu_backend();
// The same, but it does bfloat16 steps in float32 on any processor.
std::unique_ptr<Backend> open_reference_backend();

}  // namespace stoker::trainer
