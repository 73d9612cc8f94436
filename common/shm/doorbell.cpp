#include "common/shm/doorbell.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

namespace stoker {

// std::atomic::wait has no timeout, and its futexes don't cross processes.
void Doorbell::wait(std::uint32_t heard, std::chrono::milliseconds timeout) {
  const timespec limit{timeout.count() / 1000, timeout.count() % 1000 * 1'000'000};
  sleepers_.fetch_add(1, std::memory_order_seq_cst);
  syscall(SYS_futex, &rings_, FUTEX_WAIT, heard, &limit, nullptr, 0);
  sleepers_.fetch_sub(1, std::memory_order_relaxed);
}

void Doorbell::ring(int sleepers_to_wake) {
  rings_.fetch_add(1, std::memory_order_seq_cst);
  if (sleepers_.load(std::memory_order_seq_cst) == 0) return;
  syscall(SYS_futex, &rings_, FUTEX_WAKE, sleepers_to_wake, nullptr, nullptr, 0);
}

}  // namespace stoker
