// The CUDA back end is a module that is loaded on demand, so that one build runs on machines
// without NVIDIA's libraries.
#pragma once

#include <memory>

#include "trainer/device/backend.hpp"

// What the module exports. The two sides share C++ types, so their versions must be equal.
extern "C" {
const char* stoker_cuda_version();
stoker::trainer::Backend* stoker_cuda_open(int device);  // the caller owns it; throws an Error
}

namespace stoker::trainer {

// True if NVIDIA's driver is installed. Cheap, unlike loading the module and its libraries.
bool has_cuda_driver();

// Throws an Error that says what is missing: the module, a library, the driver or the GPU.
std::unique_ptr<Backend> open_cuda_backend(int device);

}  // namespace stoker::trainer
