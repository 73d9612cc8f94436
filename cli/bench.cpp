#include <fmt/core.h>

#include <limits>
#include <nlohmann/json.hpp>

#include "cli/commands.hpp"
#include "client/inspection.hpp"
#include "client/stream.hpp"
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
  const Seconds worker_time = use.elapsed * stream.plan().workers;
  return {{"plan", plan_report(stream.plan())},
          {"cpus", *stream.spec().cpus},
          {"first_batch_seconds", first_batch.count()},
          {"seconds", use.elapsed.count()},
          {"samples", use.samples},
          {"samples_per_second", rate},
          {"bytes_per_second", rate * static_cast<double>(sample_bytes)},
          {"bottleneck", std::string(use.bottleneck())},
          {"workers_computing", use.workers_computing / worker_time},
          {"workers_reading", use.workers_reading / worker_time},
          {"restarts", stream.stats().at("restarts")}};
}

const char* advice_on(const std::string& bottleneck) {
  if (bottleneck == "disk")
    return "the disk. More workers may help if it can take more reads at once.";
  if (bottleneck == "cpu")
    return "the workers' cores. More workers help if there are cores to spare.";
  return "taking the batches. Larger ones cost less for each sample.";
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
  fmt::print("workers on cores {} computed {:.0f}% of the time and waited for the disk {:.0f}%\n",
             format_cpu_list(report.at("cpus").get<CpuList>()),
             100 * report.value("workers_computing", 0.0),
             100 * report.value("workers_reading", 0.0));
  fmt::print("limited by {}\n", advice_on(report.value("bottleneck", "")));
}

}  // namespace stoker
