#include "trainer/fit/queue_errands.hpp"

#include <fcntl.h>

#include <algorithm>

#include "common/os/descriptor.hpp"
#include "common/plan/plan.hpp"
#include "trainer/cpu/compute_threads.hpp"
#include "trainer/device/visible_gpus.hpp"
#include "trainer/fit/fit.hpp"

namespace stoker::trainer {
namespace {

// It is checked as ever, but has no cache and no pools.
void make_frugal(StreamSpec& spec) {
  spec.samples.balance = spec.samples.weights = std::nullopt;
  spec.shuffle = Shuffle::kOff;
  spec.is_single_pass = true;
  spec.prefetch = 1;
}

// The queue multiplies all needs by the ranks.
std::uint64_t model_bytes_of_a_rank(const Resources& resources) {
  return resources.model_bytes(resources.steps_in_host_memory() ? 1 : 0);
}

}  // namespace

JobNeeds needs_by_keys(const Job& job) {
  using enum DeviceChoice::Kind;
  std::error_code unknown;
  const std::filesystem::path output = weakly_canonical(job.output / "", unknown) / "";
  JobNeeds needs{.memory_bytes = job.train.memory_bytes, .output = unknown ? job.output : output};
  if (job.validation) needs.memory_bytes += job.validation->memory_bytes;
  if (job.test) needs.memory_bytes += job.test->memory_bytes;

  if (job.device.kind != kCpu) needs.gpus = visible_gpus();
  if (job.device.is_numbered) needs.gpu_number = job.device.number;
  if (!needs.gpus.empty()) return needs;
  if (job.device.kind == kCuda) {
    throw Error(R"("device" asks for a GPU, but there is no driver of NVIDIA's, or it finds none. )"
                R"(Check nvidia-smi and CUDA_VISIBLE_DEVICES, or set it to "cpu".)");
  }
  const std::size_t offered = job.cpus.value_or(allowed_cpus()).size();
  needs.cores = std::min(job.threads.value_or(default_thread_limit()), offered);
  if (job.cpus && needs.cores == offered) needs.cpus = *job.cpus;
  return needs;
}

JobNeeds needs_when_open(const Resources& resources) {
  JobNeeds needs{.memory_bytes = model_bytes_of_a_rank(resources)};
  if (resources.steps_in_host_memory()) needs.cores = *resources.job.threads;
  for (const auto* stream : {&resources.train, &resources.validation, &resources.test}) {
    if (*stream) needs.memory_bytes += (*stream)->plan().memory_bytes;
  }
  return needs;
}

JobNeeds try_job(Job job, OutputDirectory& output, JobReporter& reporter,
                 std::uint64_t room_bytes) {
  JobNeeds by_keys = needs_by_keys(job);
  job.device = {.kind = DeviceChoice::Kind::kCpu, .stands_in_for_gpu = !by_keys.gpus.empty()};
  job.threads = 1;
  const bool has_room = by_keys.memory_bytes <= room_bytes;
  if (!has_room) {
    make_frugal(job.train);
    if (job.validation) make_frugal(*job.validation);
    if (job.test) make_frugal(*job.test);
  }
  Resources resources(std::move(job), reporter);
  if (!has_room) {
    by_keys.memory_bytes += model_bytes_of_a_rank(resources);
    return by_keys;
  }
  if (by_keys.memory_bytes + resources.model_bytes(1) <= room_bytes) {
    // The trainer that runs the job will say it all, and of the right device.
    resources.warnings.clear();
    const Descriptor nowhere(open("/dev/null", O_WRONLY | O_CLOEXEC));
    ProgressDisplay display(nowhere.get());
    rehearse(resources, output, display);
  }
  return needs_when_open(resources);
}

}  // namespace stoker::trainer
