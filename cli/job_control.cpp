#include "cli/job_control.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>
#include <thread>

#include "cli/daemons.hpp"
#include "client/link/daemon_connection.hpp"
#include "client/link/progress_display.hpp"
#include "common/spec/json_reader.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

using namespace std::chrono_literals;

// A job runs in the service's environment, but for the choice of a GPU.
Json carried_environment() {
  Json environment = Json::object();
  for (const char* name : {"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"}) {
    if (const char* value = std::getenv(name)) environment[name] = value;
  }
  return environment;
}

// A job in the foreground leaves the daemon when it ends, and may take that with it.
void await_foreground_end(const Target& target, pid_t pid) {
  try {
    for (const Instant start = Clock::now(); Clock::now() - start < 80s;
         std::this_thread::sleep_for(20ms))
      target.daemon->call("job.status", {{"id", target.id}}, kCommandPatience);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kStalled) throw;
    return;
  }
  throw Error(fmt::format(
      R"(process {0} was told to stop, but hasn't. "kill -9 {0}" keeps its last checkpoint.)",
      pid));
}

bool has_ended(std::string_view state) {
  return state == "finished" || state == "failed" || state == "stopped";
}

// A job outlives its daemon, so whoever waits for it allows for a restart.
Json ask_patiently(Target& target, const ControlArguments& control, std::string_view method,
                   const Json& params) {
  constexpr Seconds kLongestRestart{120};
  for (const Instant start = Clock::now();; std::this_thread::sleep_for(200ms)) {
    try {
      if (!target.daemon) target = find_target(control.socket, control.label);
      return target.daemon->call(method, params, kCommandPatience);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kSpec || Clock::now() - start > kLongestRestart) throw;
      target.daemon.reset();
    }
  }
}

JobStatus ask_about_job(const Target& target, std::string_view method) {
  return parse_job_status(target.daemon->call(method, {{"id", target.id}}, kCommandPatience));
}

// Throws if the job has failed, or if `complaint` says what is wrong with its state.
void report_outcome(const JobStatus& job, const ControlArguments& control,
                    std::string_view complaint = "") {
  if (control.as_json) fmt::print("{}\n", dump_json(status_json(job), 2));
  const std::string outcome = fmt::format(
      "job {}: {}", control.label, job.is_queued() ? describe_wait(job) : job.progress.state);
  if (!job.error.empty()) throw Error(outcome + ": " + job.error);
  if (!complaint.empty()) throw Error(fmt::format("{} {}", outcome, complaint));
  if (!control.as_json) fmt::print("{}\n", printable(outcome));
}

void print_lines(const std::string& text) {
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) fmt::print("{}\n", printable(line));
  std::fflush(stdout);
}

}  // namespace

std::string describe_wait(const JobStatus& job) {
  return fmt::format("queued at place {}, and waits for {}", job.place.value_or(0), job.waits_for);
}

void run_submit(const SubmitArguments& job, const ControlArguments& control) {
  const std::string path = std::filesystem::absolute(job.job_file);
  Json params{{"path", path},
              {"job", read_json_text(path)},
              {"resume", job.resume},
              {"overwrite", job.overwrite},
              {"environment", carried_environment()}};
  if (job.max_restarts) params["max_restarts"] = *job.max_restarts;
  if (job.hang_timeout) params["hang_timeout"] = *job.hang_timeout;
  if (job.ranks) params["ranks"] = *job.ranks;
  if (job.now) params["now"] = true;
  // The answer comes once the data is open, however long that takes. Meanwhile a second connection
  // shows that the daemon still answers.
  const auto service = connect_to_service(control.socket);
  const auto probe = connect_to_service(control.socket);
  ProgressDisplay display = display_for_a_wait();
  const Json answer = service->connection()->await("submit", params, [&] {
    if (!display.is_due()) return;
    probe->call("status", Json::object(), kCommandPatience);
    display.show_count("checking the job", 0, 0);
  });
  display.clear_bar();
  const JobStatus status = parse_job_status(answer);
  const bool is_kept = !status.progress.state.empty();  // else someone has removed it already
  if (is_kept && status.progress.epoch == 0 && !status.has_finished() && !status.is_queued()) {
    throw Error(fmt::format("job {} is kept, but did not come to its first step: {}", status.id,
                            status.error.empty()
                                ? R"(it was stopped, or the service was. See "stoker status".)"
                                : status.error));
  }
  if (control.as_json) {
    fmt::print("{}\n", dump_json(answer, 2));
  } else {
    fmt::print("Submitted job {0}. Watch it with \"stoker logs -f {0}\" or \"stoker top\".\n",
               status.id);
    if (status.is_queued()) fmt::print("It is {}.\n", printable(describe_wait(status)));
  }
}

void run_order(const std::string& method, const ControlArguments& control) {
  const Target target = find_target(control.socket, control.label);
  JobStatus job = ask_about_job(target, method);
  if (!job.is_submitted) {
    await_foreground_end(target, job.pid.value_or(0));
    job.progress.state = "stopped";
  }
  // The daemon bounds this wait: it kills a trainer that hangs.
  while (job.is_yet_to_obey()) {
    std::this_thread::sleep_for(20ms);
    job = ask_about_job(target, "job.status");
  }
  report_outcome(job, control);
}

void run_set(const ControlArguments& control, const std::vector<std::string>& changes) {
  Json params = Json::object();
  for (const std::string& change : changes) {
    const std::size_t sign = change.find('=');
    if (sign == std::string::npos) {
      throw SpecError(fmt::format(R"("{}" is not KEY=VALUE. Try workers=4 or cpus=2-5.)", change));
    }
    const std::string key = change.substr(0, sign);
    const std::string text = change.substr(sign + 1);
    const Json value = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    params[key] = value.is_array() || (value.is_number() && key != "cpus") ? value : Json(text);
  }
  JsonValue(params, "").allow_keys({"workers", "prefetch", "cpus"});
  const Target target = find_target(control.socket, control.label);
  params["id"] = target.id;
  const Json result = target.daemon->call("set", params, kCommandPatience);
  if (control.as_json) return fmt::print("{}\n", dump_json(result, 2));
  for (const Json& entry : result.at("streams")) {
    const StreamStatus stream = parse_stream_status(entry);
    std::set<int> cpus;
    for (const WorkerStatus& worker : stream.workers) cpus.insert(worker.cpu);
    const std::size_t workers = stream.workers.size();
    fmt::print("{}: workers={}{} cpus={} prefetch={}{}\n", printable(stream.name), workers,
               stream.are_workers_auto ? " (auto)" : "",
               format_cpu_list({cpus.begin(), cpus.end()}), stream.prefetch,
               workers > std::max<std::size_t>(stream.prefetch, 1)
                   ? "; no more batches than that are filled at once"
                   : "");
  }
}

int run_logs(const ControlArguments& control, bool follow) {
  Target target = find_target(control.socket, control.label);
  std::string whole;
  for (Json offset = 0;;) {
    const Json params{{"id", target.id}, {"offset", offset}};
    const Json excerpt = follow && offset != 0
                             ? ask_patiently(target, control, "logs", params)
                             : target.daemon->call("logs", params, kCommandPatience);
    const std::string text = excerpt.value("text", "");
    const std::string state = excerpt.value("state", "");
    offset = excerpt.at("offset");
    if (control.as_json) {
      whole += text;
    } else {
      print_lines(text);
    }
    if (!text.empty()) continue;
    if (excerpt.value("late", false) || (follow && !has_ended(state))) {
      std::this_thread::sleep_for(200ms);
      continue;
    }
    if (control.as_json)
      fmt::print("{}\n", dump_json({{"id", target.id}, {"state", state}, {"text", whole}}, 2));
    return follow && state != "finished" ? 1 : 0;
  }
}

void run_wait(const ControlArguments& control) {
  Target target = find_target(control.socket, control.label);
  JobStatus job = ask_about_job(target, "job.status");
  if (!job.is_submitted) {
    throw SpecError(
        fmt::format("job {} runs in the foreground, so only its own exit status tells how "
                    "it ends. Wait for process {}.",
                    control.label, job.pid.value_or(0)));
  }
  while (!has_ended(job.progress.state)) {
    std::this_thread::sleep_for(100ms);
    job = parse_job_status(ask_patiently(target, control, "job.status", {{"id", job.id}}));
  }
  report_outcome(job, control, job.has_finished() ? "" : "before its end.");
}

void run_remove(const ControlArguments& control) {
  const Target target = find_target(control.socket, control.label);
  target.daemon->call("remove", {{"id", target.id}}, kCommandPatience);
  if (control.as_json) return fmt::print("{}\n", dump_json({{"id", target.id}}, 2));
  fmt::print("job {}: removed; its output is kept\n", control.label);
}

}  // namespace stoker
