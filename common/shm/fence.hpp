// Proof that a worker writes shared memory no more, without which its work can't be handed on.
#pragma once

#include <sys/types.h>

#include "common/shm/worker_slot.hpp"

namespace stoker {

// A worker calls this before its first claim. It takes a lock on the control segment, which the
// kernel drops when it dies, so that a process that is not its parent can find it.
void submit_to_fencing(int control_segment, WorkerSlot& slot);

// Whether a process that has been sent SIGKILL is sure to execute no further instruction.
bool is_killed_process_fenced(pid_t pid, bool obeys_membarrier);

// Kills the slot's worker, whoever its parent is. False until it is fenced: call again.
bool fence_worker(int control_segment, const WorkerSlot& slot);

}  // namespace stoker
