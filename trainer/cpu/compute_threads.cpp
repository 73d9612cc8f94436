#include "trainer/cpu/compute_threads.hpp"

#include <fmt/format.h>
#include <omp.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <set>

#include "common/error.hpp"

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

namespace stoker::trainer {
namespace {

// The moments of a weight that has stopped learning decay into subnormal numbers, on which some
// processors are a hundred times slower.
void flush_subnormals_to_zero() {
#ifdef __x86_64__
  _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
  _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_ON);
#endif
}

}  // namespace

void restart_with_short_spins(char** argv) {
  // Enough to bridge the gaps within a step: sleeping in those halves the speed of a small model.
  constexpr const char* kSpins = "10000";
  if (std::getenv("GOMP_SPINCOUNT") != nullptr || std::getenv("OMP_WAIT_POLICY") != nullptr) return;
  std::error_code error;
  const auto program = std::filesystem::read_symlink("/proc/self/exe", error);
  // If any of this fails, training works all the same.
  if (!error && setenv("GOMP_SPINCOUNT", kSpins, 0) == 0) execv(program.c_str(), argv);
}

void undo_openmp_binding() {
  std::set<int> cpus;
  for (int place = 0; place < omp_get_num_places(); ++place) {
    CpuList members(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, members.data());
    cpus.insert(members.begin(), members.end());
  }
  if (!cpus.empty() && !pin_thread(0, {cpus.begin(), cpus.end()})) {
    throw_errno("cannot move to the cores of OMP_PLACES");
  }
}

std::size_t default_thread_limit() {
  static const auto at_first = static_cast<std::size_t>(omp_get_max_threads());
  return at_first;
}

void start_compute_threads(const CpuList& cpus, std::size_t threads) {
  default_thread_limit();  // before it changes
  omp_set_dynamic(0);
  omp_set_num_threads(static_cast<int>(threads));
  bool pinned = true;
#pragma omp parallel reduction(&& : pinned)
  {
    flush_subnormals_to_zero();
    // With cores to spare the scheduler knows best, and several jobs don't pile up on the first.
    const bool one_each = threads == cpus.size();
    pinned = pin_thread(0, one_each ? CpuList{cpus[omp_get_thread_num()]} : cpus);
  }
  if (!pinned) {
    throw Error(fmt::format(R"(cannot pin the trainer to cores {}. Name others in "cpus".)",
                            format_cpu_list(cpus)));
  }
}

}  // namespace stoker::trainer
