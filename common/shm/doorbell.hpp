#pragma once

#include <chrono>
#include <climits>
#include <cstdint>

#include "common/shm/shared.hpp"

namespace stoker {

// A futex by which one process tells others to look again. It is only a hint: every wait times out,
// so a ringer that dies costs a delay, and a sleeper that dies costs ringers a system call.
class alignas(kCacheLineBytes) Doorbell {
 public:
  // Call this before looking for the news, and pass the result to wait().
  std::uint32_t listen() const { return rings_.load(std::memory_order_seq_cst); }
  void wait(std::uint32_t heard, std::chrono::milliseconds timeout);
  void ring(int sleepers_to_wake = INT_MAX);

 private:
  Shared<std::uint32_t> rings_{0};
  Shared<std::uint32_t> sleepers_{0};
};

}  // namespace stoker
