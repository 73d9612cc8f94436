#include "trainer/train_command.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "common/text.hpp"
#include "trainer/fit/fit.hpp"
#include "trainer/fit/job_folder.hpp"
#include "trainer/fit/queue_errands.hpp"
#include "trainer/fit/service_link.hpp"
#include "trainer/fit/shared_job.hpp"
#include "trainer/fit/stop_signals.hpp"
#include "trainer/results/event_log.hpp"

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
  json.update({{"ranks", job.ranks},
               {"cpus", *job.cpus},
               {"threads", *job.threads},
               {"worker_cpus", job.train.cpus.value_or(CpuList{})},
               {"parameters", resources.model.parameters().count()},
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
  if (reporter.service() != nullptr) reporter.service()->report_needs(needs_when_open(*resources));
  const FitReport report = fit(*resources, &output, display);
  if (!report.interrupted_at) reporter.ranks().take_leaders("");  // see follow()
  return report_json(*resources, report);
}

// For a rank other than 0.
int follow(const std::filesystem::path& job_file, Ranks& ranks) {
  Job job = receive_job(ranks, job_file);
  JobReporter reporter(DaemonLink::open(), job_file.string(), ranks);
  const Descriptor nowhere(open("/dev/null", O_WRONLY | O_CLOEXEC));
  ProgressDisplay display(nowhere.get());
  Resources resources(std::move(job), reporter);
  fit(resources, nullptr, display);
  ranks.take_leaders("");  // its connections stay until rank 0 is done with them
  return 0;
}

OutputDirectory output_of(const Job& job, const std::filesystem::path& job_file, EarlierRun earlier,
                          OutputWatcher* watcher = nullptr) {
  OutputDirectory output(job.output, earlier, watcher);
  output.protect(job_file);
  if (job.model.file()) output.protect(*job.model.file());
  if (job.keep_models) {
    output.require_folder(KeptModels::kFolder);
    KeptModels::require_free_names(job.output, job.epochs);
  }
  if (job.tensorboard) {
    output.require_folder(EventLog::kTrainFolder);
    if (job.validation) output.require_folder(EventLog::kValidationFolder);
  }
  return output;
}

std::optional<std::filesystem::path> starting_model(const Json& document,
                                                    const std::filesystem::path& job_file) {
  const auto model = JsonValue(document, "").find("model");
  return model ? model_file(*model, absolute(job_file).parent_path()) : std::nullopt;
}

KeptModel model_in_output(const Json& document, const std::filesystem::path& job_file) {
  const auto checkpoints = OutputDirectory::checkpoints_in(output_of_job(document, job_file));
  return {.description = checkpoints.empty() ? "" : model_in_checkpoint(checkpoints.front())};
}

Edition edition_for(const Json& document, const std::filesystem::path& job_file,
                    EarlierRun earlier) {
  if (earlier == EarlierRun::kResume) return edition_of_run(output_of_job(document, job_file));
  const bool repeats_a_run = job_file.filename() == OutputDirectory::kResolvedJob;
  return repeats_a_run ? edition_of_run(absolute(job_file).parent_path()) : Edition::kCurrent;
}

// A starting model that is still there counts, so that a change to it isn't ignored.
KeptModel model_if_gone(const Json& document, const std::filesystem::path& job_file,
                        EarlierRun earlier) {
  const auto file = starting_model(document, job_file);
  std::error_code unknown;
  const bool has_gone = earlier == EarlierRun::kResume && file && !exists(*file, unknown);
  return has_gone ? model_in_output(document, job_file) : KeptModel{};
}

Job parse_in_foreground(const Json& document, const std::filesystem::path& job_file,
                        EarlierRun earlier) {
  return parse_job(document, job_file, model_if_gone(document, job_file, earlier),
                   edition_for(document, job_file, earlier));
}

// The model is the one that was submitted, whatever has become of its file.
Job parse_in_service(const JobFolder& folder, const Json& document,
                     const std::filesystem::path& job_file, EarlierRun earlier,
                     ServiceLink& service) {
  const Edition edition =
      folder.is_of_format_1() ? Edition::kFirst : edition_for(document, job_file, earlier);
  const auto parse = [&](const KeptModel& kept) {
    return parse_job(document, job_file, kept, edition);
  };
  const auto file = starting_model(document, job_file);
  if (!file) return parse({});
  if (folder.is_claimed()) return parse(model_in_output(document, job_file));
  if (const KeptModel kept = folder.kept_model(); !kept.copy.empty()) return parse(kept);
  Job job = parse(model_if_gone(document, job_file, earlier));
  if (exists(*file)) folder.keep_model(*file, [&] { service.report({.state = "starting"}); });
  return job;
}

// A trainer that was killed loses the job's lock first. The output's goes with its last files, of
// which a GPU's take seconds to close.
void await_output(const std::filesystem::path& output, ServiceLink& service) {
  constexpr Seconds kLongestClosing{20};
  if (!OutputDirectory::is_locked(output)) return;
  fmt::print(stderr, "waiting for another trainer to leave {}\n", printable(output.string()));
  const Instant start = Clock::now();
  while (OutputDirectory::is_locked(output) && Clock::now() - start < kLongestClosing) {
    service.report({.state = "starting"});
    throw_if_asked_to_stop();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

// Each by itself, so that one's fault, or the job's, hides no other's.
void try_streams(const Json& document, const std::filesystem::path& job_file,
                 const JobReporter& reporter, Problems& problems) {
  const JsonValue keys(document, "");
  StreamSpec train;
  if (!problems.attempt(
          [&] { train = parse_stream_spec(keys.at("train"), absolute(job_file).parent_path()); })) {
    return;
  }
  for (const std::string name : {"train", "validation", "test"}) {
    if (!keys.find(name)) continue;
    problems.attempt([&] {
      StreamSpec spec = name == "train" ? train : derive_stream_spec(train, keys.at(name));
      for (FieldSpec& field : spec.fields) field.steps.get<Normalize>().reset();
      drop_ranks(spec);
      spec.workers = 0;
      const Stream stream(reporter.daemon(), spec, {name, throw_if_asked_to_stop});
    });
  }
}

}  // namespace

int check_job(const TrainArguments& arguments) {
  const std::filesystem::path& job_file = arguments.job_file;
  const EarlierRun earlier = arguments.earlier;
  const bool json = arguments.json;
  const Json document = read_json_file(job_file);
  Ranks ranks;
  JobReporter reporter(DaemonLink::open(), job_file.string(), ranks);
  ProgressDisplay display(json ? STDERR_FILENO : STDOUT_FILENO);
  Problems problems;
  std::optional<Job> job;
  std::optional<OutputDirectory> output;
  std::vector<std::string> warnings;
  const bool has_seat = problems.attempt([&] {
    ranks.pretend(find_seat(document, job_file, arguments.ranks),
                  arguments.ranks.count.has_value());
  });
  problems.attempt([&] { job = parse_in_foreground(document, job_file, earlier); });
  problems.attempt([&] {
    if (!ranks.leads()) return;  // the tasks of a launcher would find each other's lock
    output = job ? output_of(*job, job_file, earlier)
                 : OutputDirectory(output_of_job(document, job_file), earlier);
  });
  const bool is_open = job && has_seat && problems.attempt([&] {
    if (output) fit_batch_to_run(*job, *output, ranks.count());
    Resources resources(*job, reporter);
    if (output) rehearse(resources, *output, display);
    warnings = resources.warnings;
  });
  if (!is_open) try_streams(document, job_file, reporter, problems);

  for (const std::string& line : problems.lines())
    fmt::print(stderr, "stoker: {}\n", printable(line));
  if (json) {
    print_result(dump_json({{"problems", problems.lines()}, {"warnings", warnings}}, 2), [] {});
  } else if (problems.empty()) {
    display.say("nothing is wrong");
  }
  return problems.empty() ? 0 : (problems.has_wrong_request() ? 2 : 1);
}

int train_for_service(const TrainArguments& arguments, Ranks& ranks,
                      const std::filesystem::path& directory, const QueueErrand& errand) {
  const std::filesystem::path& job_file = arguments.job_file;
  EarlierRun earlier = arguments.earlier;
  ServiceLink service(directory);
  try {
    service.take_over();
    JobFolder folder(directory);
    const Json document = folder.read_job(job_file);
    const bool starts_a_run = earlier != EarlierRun::kResume;
    if (folder.has_seen_output()) {
      const std::filesystem::path place = output_of_job(document, job_file);
      await_output(place, service);
      if (starts_a_run) folder.settle_claim(place);
    }
    if (folder.is_claimed()) earlier = EarlierRun::kResume;
    Job job = parse_in_service(folder, document, job_file, earlier, service);
    if (errand.only_sizes) return service.report_needs(needs_by_keys(job)) ? 0 : 1;
    OutputDirectory output = output_of(job, job_file, earlier, &folder);
    if (starts_a_run) output.resume_only_newer();
    if (const auto count = arguments.ranks.count; count && errand.trial_bytes) {
      ranks.pretend(find_seat(document, job_file, {.count = count}), true);
    } else if (count) {
      RankOptions options = arguments.ranks;
      options.service = service.loss_listener();
      enlist(ranks, document, job_file, options);
    } else if (find_seat(document, job_file, {}).count > 1) {
      throw SpecError(
          R"(the job has the variables of a launcher's task. Submit it from outside the launcher, or set "world_size" to 1.)");
    }
    fit_batch_to_run(job, output, ranks.count());
    send_job(ranks, job, document);

    JobReporter reporter(DaemonLink::open(), job_file.string(), ranks, &service);
    if (errand.trial_bytes)
      return service.report_needs(try_job(job, output, reporter, *errand.trial_bytes)) ? 0 : 1;
    ProgressDisplay display(STDOUT_FILENO);
    if (open_and_fit(std::move(job), output, reporter, display).at("interrupted") == false) {
      service.report_finish(reporter.progress());
    }
  } catch (const Interrupted&) {
    return 0;
  } catch (const std::exception& error) {
    if (ranks.has_lost_a_rank()) throw;  // the service has been told, and tries again
    const auto* ours = dynamic_cast<const Error*>(&error);
    if (!service.report_error(error.what(), ours != nullptr ? ours->kind() : ErrorKind::kOther))
      throw;
    return 1;
  }
  return 0;
}

int train(const TrainArguments& arguments, Ranks& ranks) {
  const auto& [job_file, earlier, json, options] = arguments;
  if (options.rank > 0) {
    ranks.join({options.rank, *options.count}, meet_parent(), options.hang_timeout);
    return follow(job_file, ranks);
  }
  const Json document = read_json_file(job_file);
  enlist(ranks, document, job_file, options);
  if (!ranks.leads()) return follow(job_file, ranks);
  Job job = parse_in_foreground(document, job_file, earlier);
  OutputDirectory output = output_of(job, job_file, earlier);
  fit_batch_to_run(job, output, ranks.count());
  send_job(ranks, job, document);
  JobReporter reporter(DaemonLink::open(), job_file.string(), ranks);
  ProgressDisplay display(json ? STDERR_FILENO : STDOUT_FILENO);
  const Json report = open_and_fit(std::move(job), output, reporter, display);
  if (json) print_result(dump_json(report, 2), [&] { reporter.beat(); });
  if (report.at("interrupted") == true) throw Interrupted();
  return 0;
}

}  // namespace stoker::trainer
