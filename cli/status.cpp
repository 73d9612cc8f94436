#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "cli/commands.hpp"
#include "cli/table.hpp"
#include "client/daemon_link.hpp"
#include "common/error.hpp"
#include "common/os/socket.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

constexpr Seconds kPatience{3};

void add_status_of(DaemonLink& daemon, const std::string& socket, Json& report) {
  const Json status = daemon.call("status", Json::object(), kPatience);
  report["daemons"].push_back(
      {{"socket", socket}, {"pid", status.at("pid")}, {"version", status.at("version")}});
  for (const char* list : {"jobs", "streams"}) {
    for (Json item : status.at(list)) {
      item["daemon_pid"] = status.at("pid");
      report[list].push_back(std::move(item));
    }
  }
}

// A private daemon that was killed leaves its socket's file.
void remove_if_orphaned(const std::filesystem::path& socket) {
  const std::string name = socket.filename();
  const auto pid = static_cast<pid_t>(std::strtol(name.c_str() + name.find('-') + 1, nullptr, 10));
  if (pid > 0 && socket == private_socket_path(pid) && kill(pid, 0) != 0 && errno == ESRCH)
    unlink(socket.c_str());
}

void add_every_daemon(Json& report) {
  std::vector<std::filesystem::path> sockets;
  for (const auto& entry : std::filesystem::directory_iterator(socket_directory())) {
    if (entry.path().extension() == ".sock") sockets.push_back(entry.path());
  }
  std::ranges::sort(sockets);
  for (const auto& socket : sockets) {
    try {
      if (const auto daemon = DaemonLink::connect(socket)) {
        add_status_of(*daemon, socket, report);
      } else if (errno == ECONNREFUSED) {
        remove_if_orphaned(socket);
      }
    } catch (const Error& error) {
      report["daemons"].push_back({{"socket", socket.string()}, {"error", error.what()}});
    }
  }
}

std::string rate_of(const Json& item) {
  return format_count(static_cast<std::uint64_t>(item.value("samples_per_second", 0.0))) +
         " samples/s";
}

void print_job(const Json& job) {
  const Json loss = job.value("loss", Json());
  fmt::print("job {}: {} on {}, epoch {}/{}, step {}/{}, {}{}\n", printable(job.value("name", "")),
             printable(job.value("state", "")), printable(job.value("device", "")),
             job.value("epoch", 0ULL), job.value("epochs", 0ULL), job.value("step", 0ULL),
             job.value("steps", 0ULL),
             loss.is_number() ? fmt::format("loss {:.4f}, ", loss.get<double>()) : "",
             rate_of(job));
}

void print_stream(const Json& stream) {
  fmt::print("stream {} of process {}: {}, {}, limited by the {}, {} restarts\n",
             printable(stream.value("name", "")), stream.value("consumer_pid", 0),
             stream.value("state", ""), rate_of(stream), stream.value("bottleneck", ""),
             stream.value("restarts", 0ULL));
  std::vector<TableRow> rows;
  for (const Json& worker : stream.at("workers")) {
    rows.push_back({"worker " + (worker.at("pid").is_null() ? "-" : dump_json(worker.at("pid"))),
                    "core " + dump_json(worker.at("cpu")), worker.value("state", "")});
  }
  if (stream.contains("error")) rows.push_back({stream.value("error", "")});
  print_table(rows);
}

}  // namespace

void run_status(const std::string& socket, bool as_json) {
  const char* from_environment = std::getenv("STOKER_SOCKET");
  const std::string named =
      !socket.empty() || from_environment == nullptr ? socket : from_environment;
  Json report{{"daemons", Json::array()}, {"jobs", Json::array()}, {"streams", Json::array()}};
  if (named.empty()) {
    add_every_daemon(report);
  } else {
    add_status_of(*DaemonLink::open(named), named, report);
  }
  if (as_json) return fmt::print("{}\n", dump_json(report, 2));

  for (const Json& job : report["jobs"]) print_job(job);
  for (const Json& stream : report["streams"]) print_stream(stream);
  if (report["jobs"].empty() && report["streams"].empty())
    fmt::print("No job or stream is running.\n");
  for (const Json& daemon : report["daemons"]) {
    if (daemon.contains("error"))
      fmt::print("{}: {}\n", daemon.value("socket", ""), daemon.value("error", ""));
  }
}

}  // namespace stoker
