// The OpenMP team on which oneDNN and the kernels run.
#pragma once

#include <cstddef>

#include "common/os/cpus.hpp"

namespace stoker::trainer {

// An idle OpenMP thread spins for milliseconds, on a core that a worker or another job may want.
// The runtime reads its settings before main() starts, so unless the user has made them, this sets
// a shorter spin and starts the program again.
void restart_with_short_spins(char** argv);

// Under OMP_PROC_BIND or OMP_PLACES the runtime pins the main thread to one core before main()
// starts, and the workers would inherit that. This gives it all of the runtime's places.
void undo_openmp_binding();

// OMP_NUM_THREADS, or else the number of cores that this process started with.
std::size_t default_thread_limit();

// Starts `threads` threads, the caller among them, and pins them to `cpus`.
void start_compute_threads(const CpuList& cpus, std::size_t threads);

}  // namespace stoker::trainer
