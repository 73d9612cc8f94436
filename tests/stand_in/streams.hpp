// Streams as queues of work that is put off for as long as CUDA's rules allow.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <memory>

namespace stand_in {

struct Queue;

// All the work that a stream had been given at some time. The default one is always reached.
struct Mark {
  std::shared_ptr<Queue> queue;
  std::uint64_t count = 0;
};

cudaStream_t create_stream();
void destroy_stream(cudaStream_t stream);

void enqueue(cudaStream_t stream, std::function<void()> work);
Mark end_of(cudaStream_t stream);

// Runs that work, and of other streams' only what it waits for.
void reach(const Mark& mark);
void finish_all_streams();

}  // namespace stand_in
