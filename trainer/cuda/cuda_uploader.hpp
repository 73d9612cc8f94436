#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <span>

#include "trainer/device/backend.hpp"

namespace stoker::trainer {

// Page-locks `ring` and copies from it on a stream of its own, so that batch n+1 arrives while
// `compute` works on batch n.
std::unique_ptr<Uploader> make_cuda_uploader(cudaStream_t compute, std::span<std::byte> ring,
                                             std::span<const std::size_t> field_bytes);

}  // namespace stoker::trainer
