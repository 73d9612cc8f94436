// Streams as queues of work that is put off for as long as CUDA's rules allow.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

namespace stand_in {

struct Queue;

// All the work that a stream had been given at some time. The default one is always reached.
struct Mark {
  std::shared_ptr<Queue> queue;
  std::uint64_t count = 0;
};

cudaStream_t create_stream();
void destroy_stream(cudaStream_t stream);

// `kind` is for the log. Under capture the work is only noted, or it fails if the capture has.
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work,
                    std::string_view kind = "launch");
Mark end_of(cudaStream_t stream);

// Runs that work, and of other streams' only what it waits for.
void reach(const Mark& mark);
void finish_all_streams();

using WorkList = std::vector<std::function<void()>>;

void begin_capture(cudaStream_t stream);
// Nothing if it was spoilt.
std::optional<WorkList> end_capture(cudaStream_t stream);
// For a call that a capture forbids. True if one is under way.
bool spoil_capture();

}  // namespace stand_in
