#include "trainer/train_command.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "trainer/fit/fit.hpp"
#include "trainer/fit/service_link.hpp"
#include "trainer/fit/stop_signals.hpp"

namespace stoker::trainer {
namespace {

template <typename Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

Json place_json(const Place& place) {
  return {{"epoch", place.epochs + 1},
          {"step", place.steps},
          {"validation_step", place.validation_steps}};
}

Json pace_json(const Pace& pace) {
  if (pace.steps == 0) return {};
  return {{"step_seconds", pace.time_for(1).count()}, {"waiting_share", pace.waiting_share()}};
}

Json report_json(const Resources& resources, const FitReport& report) {
  const Job& job = resources.job;
  Json json = resources.device_report(report.has_locked_ring);
  json.update({{"cpus", *job.cpus},
               {"threads", *job.threads},
               {"worker_cpus", job.train.cpus.value_or(CpuList{})},
               {"parameters", resources.model.graph.parameter_count()},
               {"epochs", epochs_in(report.history)},
               {"stopped_early", report.stopped_early},
               {"interrupted", report.interrupted_at.has_value()},
               {"stopped_at", report.interrupted_at ? place_json(*report.interrupted_at) : Json()},
               {"saved_epoch", report.saved_epoch > 0 ? Json(report.saved_epoch) : Json()},
               {"samples_per_second", or_null(report.samples_per_second)},
               {"waiting_share", or_null(report.waiting_share)},
               {"last_epoch", pace_json(report.last_epoch)},
               {"bottleneck", or_null(report.bottleneck)},
               {"verdict", or_null(report.verdict)},
               {"history", report.history},
               {"test", report.test ? scores_json(*report.test) : Json()},
               {"output", job.output.string()},
               {"warnings", resources.warnings}});
  return json;
}

Json open_and_fit(Job job, OutputDirectory& output, JobReporter& reporter,
                  ProgressDisplay& display) {
  const std::string directory = job.output.string();
  std::optional<Resources> resources;
  try {
    resources.emplace(std::move(job), reporter);
    throw_if_asked_to_stop();
  } catch (const Interrupted&) {
    display.say(fmt::format("stopped by {} while opening the data; {} is as it was",
                            stop_signal_name(), directory));
    return {{"interrupted", true}, {"stopped_at", nullptr}, {"output", directory}};
  }
  for (const std::string& warning : resources->warnings) display.warn(warning);
  return report_json(*resources, fit(*resources, output, display));
}

OutputDirectory output_of(const Job& job, const std::filesystem::path& job_file,
                          EarlierRun earlier) {
  OutputDirectory output(job.output, earlier);
  output.protect(job_file);
  if (job.model.file()) output.protect(*job.model.file());
  return output;
}

}  // namespace

void check_job(const std::filesystem::path& job_file, EarlierRun earlier) {
  output_of(parse_job(read_json_file(job_file), job_file), job_file, earlier);
}

int train_for_service(const std::filesystem::path& job_file, EarlierRun earlier,
                      const std::filesystem::path& directory) {
  ServiceLink service(directory);
  try {
    service.take_over();
    Job job = parse_job(service.read_job(job_file), job_file);
    OutputDirectory output = output_of(job, job_file, service.earlier_run(earlier));
    output.after_claim = [&] { service.note_claim(); };

    JobReporter reporter(DaemonLink::open(), job_file.string(), &service);
    ProgressDisplay display(STDOUT_FILENO);
    if (open_and_fit(std::move(job), output, reporter, display).at("interrupted") == false) {
      service.report_finish(reporter.progress());
    }
  } catch (const Interrupted&) {
    return 0;
  } catch (const std::exception& error) {
    if (!service.report_error(error.what())) throw;
    return 1;
  }
  return 0;
}

void train(const std::filesystem::path& job_file, EarlierRun earlier, bool json) {
  Job job = parse_job(read_json_file(job_file), job_file);
  OutputDirectory output = output_of(job, job_file, earlier);
  JobReporter reporter(DaemonLink::open(), job_file.string());
  ProgressDisplay display(json ? STDERR_FILENO : STDOUT_FILENO);
  const Json report = open_and_fit(std::move(job), output, reporter, display);
  if (json) Outlet(STDOUT_FILENO).deliver(dump_json(report, 2) + "\n", [&] { reporter.beat(); });
}

}  // namespace stoker::trainer
