#include "trainer/fit/resources.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "common/os/cgroup.hpp"
#include "common/protocol/rpc.hpp"
#include "common/text.hpp"
#include "trainer/cpu/compute_threads.hpp"
#include "trainer/cpu/cpu_backend.hpp"
#include "trainer/device/cuda_module.hpp"
#include "trainer/fit/feed.hpp"
#include "trainer/fit/field_shapes.hpp"
#include "trainer/fit/stop_signals.hpp"

namespace stoker::trainer {
namespace {

[[noreturn]] void refuse_shared_rows(const std::string& name) {
  throw SpecError(fmt::format(
      R"("{}" reads rows that "train" reads too, so it would not measure how the model )"
      R"(generalises. Give it other "files", or give the two a "split" each.)",
      name));
}

}  // namespace

Resources::Resources(Job requested, JobReporter& job_reporter)
    : job(std::move(requested)), reporter(job_reporter) {
  if (job.test) require_listed_fields(job, *job.test, "test");
  open_on_sound_device([this] { open_for_training(); });
}

Resources::Resources(const TrainedJob& trained, JobReporter& job_reporter)
    : job(trained.job), reporter(job_reporter), warnings(trained.warnings), test_name(trained.on) {
  open_on_sound_device([&] { open_for_inference(trained.is_on_file()); });
}

Json Resources::device_report(bool has_locked_ring) const {
  return {{"device", backend->name()},
          {"device_description", backend->description()},
          {"captured", backend->computes_on_host() ? Json() : Json(captures_steps())},
          {"device_check",
           check ? Json{{"operations", check->operations}, {"seconds", check->elapsed.count()}}
                 : Json()},
          {"page_locked", backend->computes_on_host() ? Json() : Json(has_locked_ring)},
          {"precision", name_of(model.precision)},
          {"repeatable", backend->is_repeatable()}};
}

// The device decides the cores, and so where the workers go. But only open streams give the model
// its shapes, so a GPU that then fails its check means opening them again.
void Resources::open_on_sound_device(const std::function<void()>& open_streams) {
  using enum DeviceChoice::Kind;
  if (job.cpus) require_allowed_cpus(*job.cpus, allowed_, "cpus");
  const Job requested = job;
  const std::size_t earlier_warnings = warnings.size();
  const auto take_cpu = [&](const Error& error) {
    if (requested.device.kind == kCuda) {
      throw Error(
          fmt::format(R"("device" asks for a GPU, but {} Or set it to "cpu".)", error.what()));
    }
    warnings.resize(earlier_warnings);
    warnings.push_back(fmt::format("running on the CPU, since {}", error.what()));
    backend.reset();
  };
  const auto open_all = [&] {
    job.device.kind = backend ? kCuda : kCpu;
    if (!backend) backend = open_cpu_backend();
    reporter.progress().device = backend->name();
    open_streams();
    backend->allow_tf32(model.precision != Precision::kFloat32);
    require_memory();
  };

  try {
    if (job.device.kind == kCuda || (job.device.kind == kAuto && has_cuda_driver())) {
      backend = open_cuda_backend(job.device.number);
    }
  } catch (const Error& error) {
    take_cpu(error);
  }
  open_all();
  try {
    if (!backend->computes_on_host()) check_gpu(requested);
  } catch (const UnsoundDevice& error) {
    take_cpu(error);
    for (auto* stream : {&test, &validation, &train}) stream->reset();
    job = requested;
    start_compute_threads(allowed_, 1);
    open_all();
  }
  // Last, since workers may use only the cores of the thread that opens their stream.
  start_compute_threads(*job.cpus, *job.threads);
  if (backend->computes_on_host()) check_native_bfloat16();
}

// A trainer on a GPU keeps one core, but for this it borrows those that it would have on the CPU.
void Resources::check_gpu(const Job& requested) {
  constexpr std::size_t kMostThreads = 16;
  const CpuList cpus = requested.cpus.value_or(allowed_);
  start_compute_threads(cpus, std::min({cpus.size(), default_thread_limit(), kMostThreads}));
  run_check();
  if (check->capture != Capture::kDiffers) return;
  warnings.push_back(fmt::format(
      "steps will be plain launches, which are slower, since a captured step on {} differs from a "
      "plain one. Update NVIDIA's driver, cuDNN and cuBLAS.",
      backend->name()));
}

// With the job's own threads, by which oneDNN chooses its algorithms.
void Resources::check_native_bfloat16() {
  if (model.precision != Precision::kMixedBfloat16 || !backend->has_bfloat16()) return;
  try {
    run_check();
  } catch (const UnsoundDevice& error) {
    warnings.push_back(
        fmt::format("doing bfloat16 by way of float32, which is slower, since {}", error.what()));
    backend = open_reference_backend();
  }
}

void Resources::run_check() {
  check = check_device(*backend, model.network, job.objective, step_forms(), [this] {
    reporter.beat();
    throw_if_asked_to_stop();
  });
}

void Resources::agree_on_capture(Learner& learner) {
  if (!captures_steps()) learner.stop_recording();
  if (captures_steps() && !learner.records()) check->capture = Capture::kRefused;
}

Purpose Resources::purpose_of(const Stream& stream) const {
  if (train && &stream == &*train) return Purpose::kLearn;
  return job.targets.empty() ? Purpose::kPredict : Purpose::kScore;
}

std::set<StepForm> Resources::step_forms() const {
  std::set<StepForm> forms;
  for (const auto* stream : {&train, &validation, &test}) {
    if (!*stream) continue;
    const auto arrays = array_forms(**stream, used_fields(job, (*stream)->fields(), ""));
    for (const std::size_t samples : batch_sizes(**stream))
      forms.insert({purpose_of(**stream), samples, arrays});
  }
  return forms;
}

std::uint64_t Resources::model_bytes(bool with_steps) const {
  // The state, its file's bytes, libzip's archive around them, and that one's bytes.
  constexpr std::size_t kCopiesWhileSaving = 4;
  std::uint64_t bytes = 0;
  for (const StepForm& form : step_forms()) {
    const std::uint64_t step_bytes = bytes_for_step(model.network, job.objective, form);
    if (with_steps) bytes = std::max(bytes, step_bytes);
  }
  const Parameters& parameters = model.parameters();
  if (train) {
    bytes += kCopiesWhileSaving * sizeof(float) *
             (parameters.weight_floats +
              job.objective.optimizer.slots().size() * parameters.trainable_floats);
  }
  return bytes;
}

// The kernel would grant it all, and kill some process once it is used. A GPU refuses by itself.
void Resources::require_memory() const {
  const std::uint64_t bytes = model_bytes(steps_in_host_memory());
  if (bytes <= memory_limit_bytes()) return;
  std::size_t most_samples = 0;
  for (const StepForm& form : step_forms()) most_samples = std::max(most_samples, form.samples);
  throw Error(fmt::format(
      R"(the model needs {} of memory, with {} in batches of {}, and there is {}. Shrink the model, or lower "batch_size".)",
      format_bytes(bytes), counted(model.parameters().count(), "parameter"),
      format_count(most_samples), format_bytes(memory_limit_bytes())));
}

void Resources::open_for_training() {
  reporter.progress().epochs = job.epochs;
  reserve_cores(job.train);
  open(train, job.train, "train");
  if (job.train.world_size > 1U) {
    warnings.push_back(fmt::format(
        R"(this trains on one of {} shares of the data, and trainers exchange no gradients. Set "world_size" to 1 for all of it.)",
        *job.train.world_size));
  }
  model = build_model(job.model.architecture(), resolve_input_shapes(job, train->fields(), "train"),
                      job.precision);
  require_matching_shapes(job, model.network, train->fields(), "train");
  if (job.validation) open_held_out(validation, *job.validation, "validation");
  if (job.test) {
    // It is open from the start, so that a mistake in it shows before training, and keeps no cache.
    job.test->is_single_pass = job.test->shuffle == Shuffle::kOff;
    open_held_out(test, *job.test, "test");
  }
  if (job.early_stopping && validation && test && test->shares_rows_with(*validation)) {
    warnings.emplace_back(
        R"("test" shares rows with "validation", by which training stops, so its scores will flatter the model.)");
  }
}

void Resources::open_for_inference(bool is_on_file) {
  StreamSpec& spec = job.test.value();
  reserve_cores(spec);
  open(test, spec, test_name);
  if (!is_on_file) require_apart_from_training_files();
  model = build_model(job.model.architecture(),
                      resolve_input_shapes(job, test->fields(), test_name), job.precision);
  require_matching_shapes(job, model.network, test->fields(), test_name);
}

StreamOptions Resources::options_for(const std::string& name) {
  return {name, [this] {
            reporter.beat_while_waiting();
            throw_if_asked_to_stop();
            if (while_waiting) while_waiting();
          }};
}

void Resources::open(std::optional<Stream>& stream, StreamSpec& spec, const std::string& name) {
  spec = stream.emplace(reporter.daemon(), spec, options_for(name)).spec();
  for (const std::string& warning : stream->warnings()) {
    warnings.push_back(fmt::format("{}: {}", name, warning));
  }
}

void Resources::open_held_out(std::optional<Stream>& stream, StreamSpec& spec,
                              const std::string& name) {
  inherit_findings(job.train, spec);
  drop_ranks(spec);
  open(stream, spec, name);
  if (stream->shares_rows_with(*train)) refuse_shared_rows(name);
  require_matching_shapes(job, model.network, stream->fields(), name);
}

// The job may have been edited since it was trained.
void Resources::require_apart_from_training_files() {
  // Only its rows are wanted, so it reads no values.
  StreamSpec spec = job.train;
  for (FieldSpec& field : spec.fields) field.steps = {};
  spec.missing = Missing::kKeep;
  spec.samples.balance = spec.samples.weights = std::nullopt;
  spec.shuffle = Shuffle::kOff;
  spec.is_single_pass = true;
  spec.workers = 0;
  try {
    if (!test->shares_rows_with(Stream(reporter.daemon(), spec, options_for("train")))) return;
  } catch (const Error&) {
    return;  // a trained model doesn't need its training files
  }
  refuse_shared_rows(test_name);
}

// First, so that the daemon places the workers around them.
void Resources::reserve_cores(const StreamSpec& beside) {
  std::optional<std::size_t> threads = job.threads;
  if (!threads && backend->computes_on_host() && default_thread_limit() < allowed_.size())
    threads = default_thread_limit();
  job.cpus = reporter.daemon()->place_trainer({.allowed = allowed_,
                                               .computes_on_host = backend->computes_on_host(),
                                               .node = memory_node_of(backend->pci_address()),
                                               .cpus = job.cpus,
                                               .threads = threads,
                                               .worker_cpus = beside.cpus,
                                               .workers = beside.workers});
  if (!job.threads) {
    job.threads =
        backend->computes_on_host() ? std::min(job.cpus->size(), default_thread_limit()) : 1;
  }
}

}  // namespace stoker::trainer
