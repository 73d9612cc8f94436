#include "trainer/fit/resources.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/error.hpp"
#include "trainer/cpu/compute_threads.hpp"
#include "trainer/cpu/cpu_backend.hpp"
#include "trainer/device/cuda_module.hpp"
#include "trainer/fit/field_shapes.hpp"
#include "trainer/fit/stop_signals.hpp"
#include "trainer/job/placement.hpp"

namespace stoker::trainer {

Resources::Resources(Job requested, JobReporter& job_reporter)
    : job(std::move(requested)), reporter(job_reporter) {
  const CpuList allowed = allowed_cpus();
  if (job.cpus) require_allowed_cpus(*job.cpus, allowed, "cpus");
  open_device();
  reporter.progress().device = backend->name();
  reporter.progress().epochs = job.epochs;
  open_streams(allowed);
  model = build_model(job.model.architecture(), resolve_input_shapes(job, train->fields()));
  require_matching_shapes(job, model.graph, train->fields(), "train");
  if (validation) require_matching_shapes(job, model.graph, validation->fields(), "validation");
  // Last, since workers may use only the cores of the thread that opens their stream.
  take_cores(allowed);
}

void Resources::open_device() {
  using enum DeviceChoice::Kind;
  DeviceChoice& device = job.device;
  if (device.kind == kCuda || (device.kind == kAuto && has_cuda_driver())) {
    try {
      backend = open_cuda_backend(device.number);
      device.kind = kCuda;
      return;
    } catch (const Error& error) {
      if (device.kind == kCuda) {
        throw Error(
            fmt::format(R"("device" asks for a GPU, but {} Or set it to "cpu".)", error.what()));
      }
      warnings.push_back(fmt::format("training on the CPU, since {}", error.what()));
    }
  }
  backend = open_cpu_backend();
  device.kind = kCpu;
}

void Resources::open_streams(const CpuList& allowed) {
  const auto look_up_from_waiting = [this] {
    reporter.beat_while_waiting();
    throw_if_asked_to_stop();
    if (while_waiting) while_waiting();
  };
  const auto open = [&](std::optional<Stream>& stream, StreamSpec& spec, const std::string& name) {
    spec =
        stream.emplace(reporter.daemon(), spec, StreamOptions{name, look_up_from_waiting}).spec();
    for (const std::string& warning : stream->warnings()) {
      warnings.push_back(fmt::format("{}: {}", name, warning));
    }
  };
  place_workers_beside_trainer(job.train, job.cpus, allowed, backend->computes_on_host());
  open(train, job.train, "train");
  if (!job.validation) return;

  // The two streams take turns, so they can share their cores.
  if (!job.validation->cpus) {
    job.validation->cpus = job.train.cpus;
    if (!job.validation->workers) job.validation->workers = job.train.workers;
  }
  inherit_statistics(job.train, *job.validation);
  open(validation, *job.validation, "validation");
  if (validation->shares_rows_with(*train)) {
    throw SpecError(
        R"("validation" reads rows that "train" reads too, so it would not measure how the )"
        R"(model generalises. Give it other "files", or give the two a "split" each.)");
  }
}

void Resources::take_cores(const CpuList& allowed) {
  if (!job.cpus) job.cpus = cores_left_to_trainer(job.train.cpus.value_or(CpuList{}), allowed);
  if (!job.threads) {
    job.threads =
        backend->computes_on_host() ? std::min(job.cpus->size(), default_thread_limit()) : 1;
  }
  start_compute_threads(*job.cpus, *job.threads);
}

}  // namespace stoker::trainer
