// A block's threads run in turn, each as far as its next barrier. So a thread that reads what
// another has not yet been made to write finds it missing, in one order of turns or in its reverse.
#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>
#include <vector>

#include "tests/stand_in/device_language.hpp"
#include "tests/stand_in/memory.hpp"
#include "tests/stand_in/runtime.hpp"
#include "tests/stand_in/settings.hpp"
#include "tests/stand_in/streams.hpp"

constexpr std::size_t kMostSharedBytes = 48 << 10;
constexpr std::size_t kMarginBytes = 64;
float4 block_memory[(kMostSharedBytes + kMarginBytes) / sizeof(float4)];

namespace stand_in {
namespace {

using boost::context::fiber;

constexpr std::size_t kStackBytes = 64 << 10;

fiber* scheduler = nullptr;  // of the thread that is running

unsigned in_turn(unsigned turn, unsigned count) {
  static const bool is_reversed = mode() == Mode::kEager;
  return is_reversed ? count - 1 - turn : turn;
}

struct WaitingThread {
  unsigned index;
  fiber rest;
};

void run_block(const std::function<void()>& thread) {
  static boost::context::pooled_fixedsize_stack stacks(kStackBytes);
  std::vector<WaitingThread> waiting;
  unsigned started = 0;
  // A fibre takes on threads until one of them waits, so a kernel without barriers needs only one.
  const auto take_threads = [&](fiber&& caller) {
    scheduler = &caller;
    while (started < blockDim.x) {
      threadIdx = {in_turn(started++, blockDim.x), 0, 0};
      thread();
    }
    return std::move(caller);
  };
  while (started < blockDim.x) {
    fiber rest = fiber(std::allocator_arg, stacks, take_threads).resume();
    if (rest) waiting.push_back({threadIdx.x, std::move(rest)});
  }
  while (!waiting.empty()) {
    insist(waiting.size() == blockDim.x, "all of a block's threads reach each barrier");
    for (auto& [index, rest] : waiting) {
      threadIdx.x = index;
      rest = std::move(rest).resume();
    }
    std::erase_if(waiting, [](const WaitingThread& one) { return !one.rest; });
  }
}

}  // namespace

cudaError_t launch_grid(dim3 grid, dim3 block, std::size_t shared_bytes, cudaStream_t stream,
                        std::function<void()> thread) {
  insist(block.y == 1 && block.z == 1 && grid.z == 1, "a block has one axis, and a grid two");
  if (block.x == 0 || block.x > 1024 || grid.x == 0 || grid.y == 0 || grid.y > 65535 ||
      shared_bytes > kMostSharedBytes) {
    return fail_with(cudaErrorInvalidConfiguration);
  }
  if (has_fault("refuse", "cudaLaunchKernel")) return fail_with(cudaErrorNoKernelImageForDevice);
  return enqueue(stream, [grid, block, shared_bytes, thread = std::move(thread)] {
    gridDim = grid;
    blockDim = block;
    for (unsigned turn = 0; turn < grid.x * grid.y; ++turn) {
      const unsigned number = in_turn(turn, grid.x * grid.y);
      blockIdx = {number % grid.x, number / grid.x, 0};
      fill_with_nan(block_memory, shared_bytes + kMarginBytes);
      run_block(thread);
      const auto margin =
          std::as_bytes(std::span(block_memory)).subspan(shared_bytes, kMarginBytes);
      insist(std::ranges::all_of(margin, [](std::byte one) { return one == std::byte{0xFF}; }),
             "a block keeps within its shared memory");
    }
  });
}

}  // namespace stand_in

void __syncthreads() {
  stand_in::fiber* own = stand_in::scheduler;
  *own = std::move(*own).resume();
  stand_in::scheduler = own;
}
