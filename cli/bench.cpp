#include <fmt/format.h>

#include <limits>
#include <nlohmann/json.hpp>

#include "cli/commands.hpp"
#include "client/opening/inspection.hpp"
#include "client/opening/stream.hpp"
#include "common/shm/control.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

constexpr double kDefaultSeconds = 5;

struct Measurement {
  double bytes_per_second() const {
    return use.samples_per_second() * static_cast<double>(sample_bytes);
  }
  double share_of_workers(Seconds time) const {
    return time / std::max(use.busy() + use.in(Activity::kIdle), Seconds(1e-9));
  }

  Json plan;
  CpuList cpus;
  Seconds first_batch{};
  TimeUse use;
  std::uint64_t sample_bytes = 0;
  std::string verdict;
  StreamStatus status;
};

// The default fields suit only files whose datasets all have a row for each sample.
Stream open_stream(const StreamArguments& arguments) {
  const StreamSpec spec = stream_spec_from(arguments);
  const std::shared_ptr<DaemonLink> daemon = DaemonLink::open();
  try {
    return {daemon, spec};
  } catch (const Error& error) {
    if (arguments.is_job() || !arguments.fields.empty() || error.kind() == ErrorKind::kStalled)
      throw;
    const Json report = inspect_files(daemon, spec);
    if (report.value("keys", Json()).is_null()) throw;
    fmt::print(stderr, "With the keys that \"stoker inspect\" finds: a sample is {}\n",
               printable(report.value("keys_sample", "")));
    return {daemon, with_found_keys(spec, report.at("keys"))};
  }
}

Measurement measure(const StreamArguments& arguments, BenchLimits limits) {
  const Instant start = Clock::now();
  Stream stream = open_stream(arguments);
  stream.next();
  const Seconds first_batch = Clock::now() - start;

  const double unlimited = std::numeric_limits<double>::infinity();
  const Instant running = Clock::now();
  const Seconds longest(limits.seconds.value_or(limits.epochs ? unlimited : kDefaultSeconds));
  const TimeUse before = stream.time_use();
  std::uint64_t bytes = 0;
  std::uint64_t samples = 0;
  do {
    const Batch batch = stream.next();
    for (const std::span<std::byte> field : batch.fields) bytes += field.size();
    samples += batch.size();
  } while (Clock::now() - running < longest &&
           (!limits.epochs || stream.next_number() / stream.steps_per_epoch() < *limits.epochs));
  const TimeUse use = stream.time_use().since(before);

  return {
      plan_report(stream.plan()),           *stream.spec().cpus, first_batch, use, bytes / samples,
      stream.verdict_on(use, "The reader"), stream.stats()};
}

Json measurement_json(const Measurement& found) {
  const TimeUse& use = found.use;
  return {{"plan", found.plan},
          {"cpus", found.cpus},
          {"first_batch_seconds", found.first_batch.count()},
          {"seconds", use.elapsed.count()},
          {"samples", use.samples},
          {"samples_per_second", use.samples_per_second()},
          {"bytes_per_second", found.bytes_per_second()},
          {"bottleneck", std::string(name_of(use.bottleneck()))},
          {"verdict", found.verdict},
          {"workers", found.status.workers.size()},
          {"workers_computing", found.share_of_workers(use.busy() - use.in(Activity::kReading))},
          {"workers_decoding", found.share_of_workers(use.decoding())},
          {"workers_reading", found.share_of_workers(use.in(Activity::kReading))},
          {"restarts", found.status.restarts}};
}

const char* limit_named(const TimeUse& use) {
  const Bottleneck bottleneck = use.bottleneck();
  if (bottleneck == Bottleneck::kDisk) return "the disk";
  return bottleneck == Bottleneck::kCpu && use.busy() >= use.in(Activity::kIdle)
             ? "the workers' cores"
             : "taking the batches; larger ones cost less";
}

}  // namespace

void run_bench(const StreamArguments& arguments, BenchLimits limits, bool as_json) {
  const Measurement found = measure(arguments, limits);
  if (as_json) return fmt::print("{}\n", dump_json(measurement_json(found), 2));
  const TimeUse& use = found.use;
  print_plan(found.plan);
  fmt::print("first batch after {:.3f} s\n", found.first_batch.count());
  fmt::print("{} samples/s, {} MB/s, over {:.1f} s\n",
             format_count(static_cast<std::uint64_t>(use.samples_per_second())),
             format_count(static_cast<std::uint64_t>(found.bytes_per_second() / 1e6)),
             use.elapsed.count());
  fmt::print(
      "workers: {}, waiting for the disk {:.0f}% of the time, decoding {:.0f}%, copying {:.0f}%\n",
      found.status.workers.size(), 100 * found.share_of_workers(use.in(Activity::kReading)),
      100 * found.share_of_workers(use.decoding()),
      100 * found.share_of_workers(use.in(Activity::kComputing)));
  fmt::print("limited by {}\n{}\n", limit_named(use), found.verdict);
}

}  // namespace stoker
