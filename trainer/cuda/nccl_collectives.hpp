// The collectives between GPUs. NCCL is loaded only for a job that has ranks.
#pragma once

#include <memory>

#include "trainer/cuda/handles.hpp"
#include "trainer/device/collectives.hpp"

namespace stoker::trainer {

// Throws an Error that says how to get it.
void require_nccl();

// They run on a stream of their own, beside `compute`.
std::unique_ptr<Collectives> connect_by_nccl(cudaStream_t compute, const Introduction& ranks);

}  // namespace stoker::trainer
