#include "cli/job_control.hpp"

#include <fmt/core.h>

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
void await_foreground_end(const Target& target, const Json& pid) {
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
      pid.dump()));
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

void print_lines(const std::string& text) {
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) fmt::print("{}\n", printable(line));
  std::fflush(stdout);
}

}  // namespace

void run_submit(const SubmitArguments& job, const ControlArguments& control) {
  const std::string path = std::filesystem::absolute(job.job_file);
  Json params{{"path", path},
              {"job", read_json_text(path)},
              {"resume", job.resume},
              {"overwrite", job.overwrite},
              {"environment", carried_environment()}};
  if (job.max_restarts) params["max_restarts"] = *job.max_restarts;
  if (job.hang_timeout) params["hang_timeout"] = *job.hang_timeout;
  // The answer comes once the data is open, however long that takes. Meanwhile a second connection
  // shows that the daemon still answers.
  const auto service = connect_to_service(control.socket);
  const auto probe = connect_to_service(control.socket);
  ProgressDisplay display = display_for_a_wait();
  const Json status = service->connection()->await("submit", params, [&] {
    if (!display.is_due()) return;
    probe->call("status", Json::object(), kCommandPatience);
    display.show_count("checking the job", 0, 0);
  });
  display.clear_bar();
  if (status.value("epoch", 1) == 0 && status.at("state") != "finished") {
    throw Error(fmt::format(
        "job {} is kept, but did not come to its first step: {}", status.at("id").dump(),
        status.value("error", "it was stopped, or the service was. See \"stoker status\".")));
  }
  if (control.as_json) {
    fmt::print("{}\n", dump_json(status, 2));
  } else {
    fmt::print("Submitted job {0}. Watch it with \"stoker logs -f {0}\" or \"stoker top\".\n",
               status.at("id").dump());
  }
}

void run_order(const std::string& method, const ControlArguments& control) {
  const Target target = find_target(control.socket, control.label);
  const Json params{{"id", target.id}};
  Json status = target.daemon->call(method, params, kCommandPatience);
  if (!status.value("submitted", true)) {
    await_foreground_end(target, status.at("pid"));
    status["state"] = "stopped";
  }
  // The daemon bounds this wait: it kills a trainer that hangs.
  while (status.at("state") == "pausing" || status.at("state") == "stopping") {
    std::this_thread::sleep_for(20ms);
    status = target.daemon->call("job.status", params, kCommandPatience);
  }
  if (control.as_json) fmt::print("{}\n", dump_json(status, 2));
  const std::string outcome = fmt::format("job {}: {}", control.label, status.value("state", ""));
  if (status.contains("error")) throw Error(outcome + ": " + status.value("error", ""));
  if (!control.as_json) fmt::print("{}\n", printable(outcome));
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
  for (const Json& stream : result.at("streams")) {
    std::set<int> cpus;
    for (const Json& worker : stream.at("workers")) cpus.insert(worker.value("cpu", 0));
    const std::size_t workers = stream.at("workers").size();
    const std::size_t prefetch = stream.value("prefetch", 0U);
    fmt::print("{}: workers={}{} cpus={} prefetch={}{}\n", printable(stream.value("name", "")),
               workers, stream.value("auto_workers", false) ? " (auto)" : "",
               format_cpu_list({cpus.begin(), cpus.end()}), prefetch,
               workers > std::max<std::size_t>(prefetch, 1)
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
  const Json params{{"id", target.id}};
  Json status = target.daemon->call("job.status", params, kCommandPatience);
  if (!status.value("submitted", true)) {
    throw SpecError(
        fmt::format("job {} runs in the foreground, so only its own exit status tells how "
                    "it ends. Wait for process {}.",
                    control.label, status.at("pid").dump()));
  }
  while (!has_ended(status.value("state", ""))) {
    std::this_thread::sleep_for(100ms);
    status = ask_patiently(target, control, "job.status", params);
  }
  if (control.as_json) fmt::print("{}\n", dump_json(status, 2));
  const std::string outcome = fmt::format("job {}: {}", control.label, status.value("state", ""));
  if (status.contains("error")) throw Error(outcome + ": " + status.value("error", ""));
  if (status.at("state") != "finished") throw Error(outcome + " before its end.");
  if (!control.as_json) fmt::print("{}\n", printable(outcome));
}

void run_remove(const ControlArguments& control) {
  const Target target = find_target(control.socket, control.label);
  target.daemon->call("remove", {{"id", target.id}}, kCommandPatience);
  if (control.as_json) return fmt::print("{}\n", dump_json({{"id", target.id}}, 2));
  fmt::print("job {}: removed; its output is kept\n", control.label);
}

}  // namespace stoker
