#include "common/shm/fence.hpp"

#include <fcntl.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "common/error.hpp"
#include "common/os/process.hpp"

namespace stoker {
namespace {

// Each worker has a byte of its own, as one that is stuck in the kernel keeps its lock.
struct flock lock_of(pid_t worker) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = worker, .l_len = 1};
}

}  // namespace

void submit_to_fencing(int control_segment, WorkerSlot& slot) {
  const struct flock lock = lock_of(getpid());
  if (fcntl(control_segment, F_SETLK, &lock) != 0) throw_errno("can't lock shared memory");
  slot.pid.store(getpid(), std::memory_order_relaxed);
  const bool is_registered =
      syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED, 0, 0) == 0;
  slot.obeys_membarrier.store(is_registered, std::memory_order_relaxed);
}

bool is_killed_process_fenced(pid_t pid, bool obeys_membarrier) {
  // The barrier interrupts the worker if it runs, and it can't return from the kernel with SIGKILL
  // pending. Nor can one that is seen asleep in there.
  if (obeys_membarrier && syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL_EXPEDITED, 0, 0) == 0)
    return true;
  const char state = process_state(pid);
  return state == 'D' || state == 'Z';
}

bool fence_worker(int control_segment, const WorkerSlot& slot) {
  struct flock lock = lock_of(slot.pid.load(std::memory_order_relaxed));
  if (fcntl(control_segment, F_GETLK, &lock) != 0) throw_errno("can't find the workers");
  if (lock.l_type == F_UNLCK) return true;
  // One in another PID namespace has no number here. It ends by itself at its next look for work.
  return lock.l_pid > 0 && kill(lock.l_pid, SIGKILL) == 0 &&
         is_killed_process_fenced(lock.l_pid,
                                  slot.obeys_membarrier.load(std::memory_order_relaxed));
}

}  // namespace stoker
