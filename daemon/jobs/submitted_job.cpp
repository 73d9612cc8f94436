#include "daemon/jobs/submitted_job.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <csignal>
#include <nlohmann/json.hpp>

#include "common/os/process.hpp"
#include "common/protocol/local_ranks.hpp"
#include "common/protocol/rpc.hpp"
#include "daemon/host/log.hpp"

namespace stoker {

SubmittedJob::SubmittedJob(StoredJob stored, JobStore& store, std::filesystem::path daemon_socket)
    : record_(std::move(stored.record)),
      is_readable_(stored.is_readable),
      store_(store),
      daemon_socket_(std::move(daemon_socket)) {}

void SubmittedJob::on_tick(Instant now, std::uint64_t free_bytes) {
  free_bytes_ = free_bytes;
  read_lifeline();
  supervisor_.on_tick(now);
}

void SubmittedJob::on_exit(int wait_status) {
  read_lifeline();
  lifeline_ = {};
  wake_.reset();
  supervisor_.on_exit(wait_status);
}

void SubmittedJob::read_lifeline() {
  while (lifeline_) {
    const std::size_t earlier = receiver_.pending_bytes();
    if (!receiver_.receive(lifeline_.get()) || receiver_.pending_bytes() == earlier) return;
    while (const auto line = receiver_.take_line()) {
      try {
        const Json json = parse_json_text(*line, "the trainer's report");
        const JsonValue report(json, "");
        if (const auto error = report.find("error")) {
          reported_error_ = error_kind_of(static_cast<int>(report.at("code").number()));
          supervisor_.on_error(error->text());
        } else if (const auto cause = report.find("lost")) {
          supervisor_.on_lost_rank(cause->text(), report.at("hang").boolean());
        } else if (const auto needs = report.find("needs")) {
          supervisor_.on_needs(parse_job_needs(*needs));
        } else {
          supervisor_.on_report(parse_job_progress(report));
        }
      } catch (const Error& error) {
        log(error.what(), true);
      }
    }
  }
}

JobStatus SubmittedJob::status() const {
  JobStatus status{.id = record_.id,
                   .pid = supervisor_.pid(),
                   .progress = record_.progress,
                   .restarts = record_.restarts,
                   .error = record_.error,
                   .gpus = gpu_names()};
  if (const Ruling* wait = supervisor_.wait()) {
    status.place = wait->place;
    status.waits_for = wait->waits_for;
  }
  status.progress.name = record_.request.path;
  status.progress.state = supervisor_.shown_state();
  if (!status.pid || status.is_queued() || record_.state != JobState::kRunning)
    status.progress.samples_per_second = 0;
  return status;
}

std::vector<std::string> SubmittedJob::gpu_names() const {
  std::vector<std::string> names;
  if (!record_.share || !supervisor_.needs()) return names;
  for (const auto& [uuid, name] : supervisor_.needs()->gpus) {
    if (std::ranges::count(record_.share->gpus, uuid) > 0) names.push_back(name);
  }
  return names;
}

pid_t SubmittedJob::spawn(Errand errand, Seconds deadline) {
  auto [our_end, trainer_end] = socket_pair();
  const JobRequest& request = record_.request;
  std::vector<std::string> arguments{request.path, "--service", store_.directory_of(record_.id)};
  if (request.resume) arguments.emplace_back("--resume");
  if (request.overwrite) arguments.emplace_back("--overwrite");
  if (request.ranks > 1) {
    // Sooner than the supervisor would give up, which can't say which rank it is.
    const Seconds timeout = std::clamp(deadline * 2 / 3, Seconds(2), kLongestRankTimeout);
    arguments.insert(arguments.end(), {"--ranks", std::to_string(request.ranks), "--hang-timeout",
                                       fmt::format("{:g}", timeout.count())});
  }
  const int passed = trainer_end.get();
  SpawnOptions options{.descriptors = {&passed, 1},
                       .own_process_group = true,
                       .environment = request.environment,
                       .parent_death_signal = SIGKILL};  // until it has something to save

  options.environment["STOKER_SOCKET"] = daemon_socket_;
  const std::string gpus = fmt::to_string(fmt::join(gpu_names(), ","));
  if (errand == Errand::kSize) {
    arguments.emplace_back("--size");
  } else if (errand == Errand::kTry) {
    arguments.insert(arguments.end(), {"--try", std::to_string(free_bytes_)});
  } else if (!gpus.empty() && !supervisor_.needs()->gpu_number) {  // "cuda:N" keeps its meaning
    options.environment["CUDA_VISIBLE_DEVICES"] = gpus;
  }
  wake_.emplace(SIGCONT);
  const pid_t pid = spawn_process(sibling_program("stoker-trainer"), arguments, options);
  wake_->aim_at_group(pid);
  lifeline_ = std::move(our_end);
  receiver_ = {};
  reported_error_.reset();
  if (errand == Errand::kTrain)
    log(fmt::format("started trainer {}{}", pid, gpus.empty() ? "" : " on GPU " + gpus), false);
  return pid;
}

// The number can't have been reused: it is a child that has not been reaped.
void SubmittedJob::signal(pid_t pid, int signal) {
  kill(pid, signal);
}

void SubmittedJob::set_paused(bool is_paused) {
  send_some(lifeline_.get(), std::string(1, is_paused ? kPauseOrder : kResumeOrder));
}

bool SubmittedJob::is_stopped(pid_t pid) {
  return process_state(pid) == 'T';
}

std::string SubmittedJob::whereabouts(pid_t pid) {
  return process_whereabouts(pid);
}

void SubmittedJob::log(const std::string& message, bool is_warning) {
  (is_warning ? log_warning : log_info)(fmt::format("job {}: {}", record_.id, message));
  store_.append_to_log(record_.id, message);
}

}  // namespace stoker
