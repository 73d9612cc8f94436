#include "trainer/train_command.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "common/text.hpp"
#include "trainer/fit/fit.hpp"

namespace stoker::trainer {
namespace {

Json or_null(const std::optional<double>& value) {
  return value ? Json(*value) : Json();
}

Json report_json(const Resources& resources, const FitReport& report) {
  const Job& job = resources.job;
  return {{"device", resources.backend->name()},
          {"cpus", *job.cpus},
          {"threads", *job.threads},
          {"worker_cpus", job.train.cpus.value_or(CpuList{})},
          {"parameters", resources.model.graph.parameter_count()},
          {"epochs", epochs_in(report.history)},
          {"stopped_early", report.stopped_early},
          {"saved_epoch", report.saved_epoch},
          {"samples_per_second", or_null(report.samples_per_second)},
          {"waiting_share", or_null(report.waiting_share)},
          {"history", report.history},
          {"output", job.output.string()},
          {"warnings", resources.warnings}};
}

}  // namespace

void train(const std::filesystem::path& job_file, EarlierRun earlier, bool json) {
  Job job = parse_job(read_json_file(job_file), job_file);
  OutputDirectory output(job.output, earlier);
  output.protect(job_file);
  if (job.model.file()) output.protect(*job.model.file());

  Resources resources(std::move(job));
  for (const std::string& warning : resources.warnings) {
    fmt::print(stderr, "stoker: warning: {}\n", printable(warning));
  }
  const FitReport report = fit(resources, output, job_file.string(), json ? stderr : stdout);
  if (json) fmt::print("{}\n", dump_json(report_json(resources, report), 2));
}

}  // namespace stoker::trainer
