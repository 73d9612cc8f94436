// The CUDA back end is a module that is loaded on demand, so that one build runs on machines
// without NVIDIA's libraries.
#pragma once

#include <memory>

#include "trainer/device/backend.hpp"

// What the module exports. Both may throw an Error.
extern "C" {
int stoker_cuda_count();
stoker::trainer::Backend* stoker_cuda_open(int device);  // the caller owns it
}

namespace stoker::trainer {

// True if NVIDIA's driver is installed. Cheap, unlike loading the module and its libraries.
bool has_cuda_driver();

// These throw an Error that says what is missing: the module, a library, the driver or the GPU.
int count_gpus();
std::unique_ptr<Backend> open_cuda_backend(int device);

}  // namespace stoker::trainer
