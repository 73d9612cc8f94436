#include "trainer/fit/resources.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "client/opening/stream_state.hpp"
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
#include "trainer/model/batch_mixing.hpp"

namespace stoker::trainer {
namespace {

constexpr std::string_view kOnTheCpu = "running on the CPU, since ";

[[noreturn]] void refuse_shared_gpu(const std::string& finding) {
  throw Error(
      fmt::format(R"({}. Start one rank for each GPU, or set "device" to "cpu".)", finding));
}

// Of each rank: its GPU or nothing, and what it would say of having none.
void require_fitting_devices(const std::vector<std::string>& gpus,
                             const std::vector<std::string>& reasons) {
  if (std::ranges::all_of(gpus, &std::string::empty)) return;
  std::map<std::string, std::size_t> users;
  for (std::size_t rank = 0; rank < gpus.size(); ++rank) {
    if (gpus[rank].empty()) {
      throw Error(
          fmt::format(R"(other ranks have a GPU, but rank {} is {} Or set "device" to "cpu".)",
                      rank, reasons[rank]));
    }
    const auto [user, is_first] = users.emplace(gpus[rank], rank);
    if (!is_first)
      refuse_shared_gpu(fmt::format("ranks {} and {} have the same GPU", user->second, rank));
  }
}

[[noreturn]] void refuse_shared_rows(const std::string& name) {
  throw SpecError(fmt::format(
      R"("{}" reads rows that "train" reads too, so it would not measure how the model )"
      R"(generalises. Give it other "files", or give the two a "split" each.)",
      name));
}

}  // namespace

Resources::Resources(Job requested, JobReporter& job_reporter)
    : job(std::move(requested)), reporter(job_reporter), ranks(job_reporter.ranks()) {
  job.ranks = ranks.count();
  ranks.while_waiting = [this] { on_waiting(); };
  if (job.test) require_listed_fields(job, *job.test, "test");
  open_on_sound_device([this] { open_for_training(); });
}

Resources::Resources(const TrainedJob& trained, JobReporter& job_reporter)
    : job(trained.job),
      reporter(job_reporter),
      ranks(job_reporter.ranks()),
      warnings(trained.warnings),
      test_name(trained.on) {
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
    warnings.push_back(fmt::format("{}{}", kOnTheCpu, error.what()));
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
      backend = open_cuda_backend(gpu_of_rank());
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
  if (ranks.are_several()) connect_ranks();
  // Last, since workers may use only the cores of the thread that opens their stream.
  start_compute_threads(*job.cpus, *job.threads);
  if (backend->computes_on_host()) check_native_bfloat16();
}

// A launcher may show each task only its own. Ranks that do share one are refused later.
int Resources::gpu_of_rank() const {
  const int place = static_cast<int>(ranks.on_machine().rank);
  return job.device.number > 0 || place == 0 ? job.device.number + place : place % count_gpus();
}

void Resources::connect_ranks() {
  const bool is_on_gpu = !backend->computes_on_host();
  const std::string why = is_on_gpu || warnings.empty() ? "" : warnings.front();
  const auto devices = ranks.exchange(is_on_gpu ? machine_identity() + backend->pci_address() : "");
  const auto reasons = ranks.exchange(why.starts_with(kOnTheCpu) ? why : "running on the CPU.");
  require_fitting_devices(devices, reasons);
  if (is_on_gpu &&
      ranks.under_own_limits() > static_cast<std::size_t>(count_gpus() - job.device.number))
    refuse_shared_gpu(fmt::format("there are too few GPUs for {} ranks", ranks.count()));
  if (!job.device.stands_in_for_gpu) backend->require_collectives();
  for (const auto* stream : {&train, &validation, &test}) {
    if (!*stream) continue;
    ranks.require_same(
        dump_json(stream_state_json(**stream, 0)),
        "other data than rank 0, or another order. Give all machines the same files.");
  }
  // A library's threads get the cores of the one that starts them.
  pin_thread(0, is_on_gpu ? allowed_ : *job.cpus);
  collectives = ranks.connect(*backend);
}

void Resources::spread_state(Learner& learner, std::uint64_t iterations) {
  // Until rank 0 has loaded it, the others wait where they can still be told to end.
  ranks.exchange("");
  const DoingScope waiting = ranks.doing(Doing::kWaiting);
  learner.spread_state(iterations);
}

// A trainer on a GPU keeps one core, but for this it borrows those that it would have on the CPU.
void Resources::check_gpu(const Job& requested) {
  constexpr std::size_t kMostThreads = 16;
  const CpuList cpus = share_of_cores(requested.cpus.value_or(allowed_), ranks.on_cores());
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
    ranks.throw_if_ending();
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
    for (const BatchSize& size : batch_sizes(**stream, ranks))
      forms.insert({purpose_of(**stream), size.samples, arrays, size.share});
  }
  return forms;
}

std::uint64_t Resources::model_bytes(std::size_t stepping_ranks) const {
  // The state, its file's bytes, libzip's archive around them, and that one's bytes.
  constexpr std::size_t kCopiesWhileSaving = 4;
  std::uint64_t bytes = 0;
  for (const StepForm& form : step_forms()) {
    const std::uint64_t step_bytes = bytes_for_step(model.network, job.objective, form);
    bytes = std::max(bytes, step_bytes * stepping_ranks);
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
  const std::uint64_t bytes = model_bytes(steps_in_host_memory() ? ranks.under_own_limits() : 0);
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
  if (ranks.are_several()) share_out(job.train);
  open(train, job.train, "train");
  if (job.train.world_size > ranks.count()) {
    warnings.push_back(fmt::format(
        R"(this trains on one of {} shares of the data, as "rank" asks. To train on all of it, remove that key and "world_size".)",
        *job.train.world_size));
  }
  model = build_model(job.model.architecture(), resolve_input_shapes(job, train->fields(), "train"),
                      job.precision);
  require_matching_shapes(job, model.network, train->fields(), "train");
  if (const auto part = ranks.are_several() ? find_batch_mixing(model.network) : std::nullopt) {
    throw SpecError(
        fmt::format("{} works across the samples of a batch, and each rank has only some of them. "
                    "Change it, or "
                    "train on one rank.",
                    *part));
  }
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

void Resources::on_waiting() {
  reporter.beat_while_waiting();
  throw_if_asked_to_stop();
  ranks.throw_if_ending();
  if (while_waiting) while_waiting();
}

StreamOptions Resources::options_for(const std::string& name) {
  return {name, [this] { on_waiting(); }};
}

// With padding all ranks take the same steps. The repeats count for nothing.
void Resources::share_out(StreamSpec& spec) const {
  drop_ranks(spec);
  spec.rank = ranks.rank();
  spec.world_size = ranks.count();
  spec.pad |= ranks.are_several();
}

void Resources::open(std::optional<Stream>& stream, StreamSpec& spec, const std::string& name) {
  spec = stream.emplace(reporter.daemon(), spec, options_for(name)).spec();
  for (const std::string& warning : stream->warnings()) {
    warnings.push_back(fmt::format("{}: {}", name, warning));
  }
}

// Unshuffled, each rank would read one stretch of the rows, which makes other batches than one
// rank's.
bool Resources::is_scored_by_its_batches(const StreamSpec& spec) const {
  if (spec.shuffle != Shuffle::kOff) return false;
  if (spec.steps_per_epoch || spec.drop_last) return true;
  const auto arrays = array_forms(*train, used_fields(job, train->fields(), ""));
  const StepGraphs step =
      write_step(model.network, job.objective, {Purpose::kScore, 2, arrays, {2, 4}});
  return std::ranges::any_of(step.graphs.front().nodes(),
                             [](const Node& node) { return node.as<RankSum>() != nullptr; });
}

void Resources::open_held_out(std::optional<Stream>& stream, StreamSpec& spec,
                              const std::string& name) {
  inherit_findings(job.train, spec);
  share_out(spec);
  const StreamSpec shared = spec;
  if (ranks.are_several() && is_scored_by_its_batches(spec)) {
    spec.batch_size *= ranks.count();
    spec.rank = 0;
    spec.world_size = 1;
  }
  open(stream, spec, name);
  if (ranks.are_several()) {
    // The resolved job must serve the same ranks again, and one process that scores by it.
    spec.batch_size = shared.batch_size;
    spec.world_size = shared.world_size;
    spec.steps_per_epoch = shared.steps_per_epoch;
  }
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
  drop_ranks(spec);
  try {
    if (!test->shares_rows_with(Stream(reporter.daemon(), spec, options_for("train")))) return;
  } catch (const Error&) {
    return;  // a trained model doesn't need its training files
  }
  refuse_shared_rows(test_name);
}

// First, so that the daemon places the workers around them.
void Resources::reserve_cores(const StreamSpec& beside) {
  // A GPU's trainer takes one core, which must be near to it.
  const CpuList offered =
      backend->computes_on_host() ? share_of_cores(allowed_, ranks.on_cores()) : allowed_;
  if (job.cpus) job.cpus = share_of_cores(*job.cpus, ranks.on_cores());
  std::size_t limit = default_thread_limit();
  if (const std::size_t sharing = ranks.under_own_limits(); sharing > 1)
    limit = std::clamp<std::size_t>(cores_within_quota() / sharing, 1, limit);
  std::optional<std::size_t> threads = job.threads;
  if (!threads && backend->computes_on_host() && limit < offered.size()) threads = limit;
  job.cpus = reporter.daemon()->place_trainer({.allowed = offered,
                                               .computes_on_host = backend->computes_on_host(),
                                               .node = memory_node_of(backend->pci_address()),
                                               .cpus = job.cpus,
                                               .threads = threads,
                                               .worker_cpus = beside.cpus,
                                               .workers = beside.workers});
  if (!job.threads) {
    job.threads = backend->computes_on_host() ? std::min(job.cpus->size(), limit) : 1;
  }
}

}  // namespace stoker::trainer
