#include <fmt/core.h>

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

Json measure(const StreamSpec& spec, BenchLimits limits) {
  const Instant start = Clock::now();
  Stream stream(DaemonLink::open(), spec);
  stream.next();
  const Seconds first_batch = Clock::now() - start;

  const double unlimited = std::numeric_limits<double>::infinity();
  const Instant running = Clock::now();
  const Seconds longest(limits.seconds.value_or(limits.epochs ? unlimited : kDefaultSeconds));
  const TimeUse before = stream.time_use();
  do {
    stream.next();
  } while (Clock::now() - running < longest &&
           (!limits.epochs || stream.next_number() / stream.steps_per_epoch() < *limits.epochs));
  const TimeUse use = stream.time_use().since(before);

  std::uint64_t sample_bytes = 0;
  for (const FieldPlan& field : stream.plan().fields) sample_bytes += field.sample_bytes();
  const double rate = static_cast<double>(use.samples) / use.elapsed.count();
  const Seconds worker_time = std::max(use.busy() + use.in(Activity::kIdle), Seconds(1e-9));
  const Json stats = stream.stats();
  return {{"plan", plan_report(stream.plan())},
          {"cpus", *stream.spec().cpus},
          {"first_batch_seconds", first_batch.count()},
          {"seconds", use.elapsed.count()},
          {"samples", use.samples},
          {"samples_per_second", rate},
          {"bytes_per_second", rate * static_cast<double>(sample_bytes)},
          {"bottleneck", std::string(use.bottleneck())},
          {"verdict", stream.verdict_on(use, "The reader")},
          {"workers", stats.at("workers").size()},
          {"workers_computing", (use.busy() - use.in(Activity::kReading)) / worker_time},
          {"workers_decoding", use.decoding() / worker_time},
          {"workers_reading", use.in(Activity::kReading) / worker_time},
          {"restarts", stats.at("restarts")}};
}

const char* limit_named(const std::string& bottleneck) {
  if (bottleneck == "disk") return "the disk";
  return bottleneck == "cpu" ? "the workers' cores" : "taking the batches; larger ones cost less";
}

}  // namespace

void run_bench(const StreamSpec& spec, BenchLimits limits, bool as_json) {
  const Json report = measure(spec, limits);
  if (as_json) return fmt::print("{}\n", dump_json(report, 2));
  print_plan(report.at("plan"));
  fmt::print("first batch after {:.3f} s\n", report.value("first_batch_seconds", 0.0));
  fmt::print("{} samples/s, {} MB/s, over {:.1f} s\n",
             format_count(static_cast<std::uint64_t>(report.value("samples_per_second", 0.0))),
             format_count(static_cast<std::uint64_t>(report.value("bytes_per_second", 0.0) / 1e6)),
             report.value("seconds", 0.0));
  const double decoding = report.value("workers_decoding", 0.0);
  fmt::print(
      "workers: {}, waiting for the disk {:.0f}% of the time, decoding {:.0f}%, copying {:.0f}%\n",
      report.value("workers", 0), 100 * report.value("workers_reading", 0.0), 100 * decoding,
      100 * std::max(report.value("workers_computing", 0.0) - decoding, 0.0));
  fmt::print("limited by {}\n{}\n", limit_named(report.value("bottleneck", "")),
             report.value("verdict", ""));
}

}  // namespace stoker
