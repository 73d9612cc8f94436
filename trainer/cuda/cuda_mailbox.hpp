#pragma once

#include <cuda_runtime_api.h>

#include "trainer/device/backend.hpp"

namespace stoker::trainer {

// Its copies go through page-locked memory, since others may make the host wait for the stream.
std::unique_ptr<Mailbox> make_cuda_mailbox(cudaStream_t stream);

}  // namespace stoker::trainer
