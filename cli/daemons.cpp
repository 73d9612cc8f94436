#include "cli/daemons.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "common/error.hpp"
#include "common/os/socket.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

std::string named_socket(const std::string& socket) {
  const char* from_environment = std::getenv("STOKER_SOCKET");
  return !socket.empty() || from_environment == nullptr ? socket : from_environment;
}

void add_status_of(DaemonLink& daemon, const std::string& socket, bool is_main, Seconds patience,
                   Json& report) {
  const Json status = daemon.call("status", Json::object(), patience);
  report["daemons"].push_back(
      {{"socket", socket}, {"pid", status.at("pid")}, {"version", status.at("version")}});
  const std::string prefix = is_main ? "" : status.at("pid").dump() + ".";
  for (const char* list : {"jobs", "streams"}) {
    for (Json item : status.at(list)) {
      item["daemon_pid"] = status.at("pid");
      item["label"] = prefix + item.at("id").dump();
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

// The services' come first, in the order in which `submit` tries them.
std::vector<std::filesystem::path> every_socket() {
  std::vector<std::filesystem::path> sockets = service_socket_paths();
  std::set<std::filesystem::path> others;
  for (const auto& service : sockets) {
    std::error_code absent;
    for (const auto& entry : std::filesystem::directory_iterator(service.parent_path(), absent)) {
      if (entry.path().extension() == ".sock" && entry != service) others.insert(entry);
    }
  }
  sockets.insert(sockets.end(), others.begin(), others.end());
  return sockets;
}

void add_every_daemon(Seconds patience, Json& report) {
  bool has_service = false;
  for (const auto& socket : every_socket()) {
    try {
      if (const auto daemon = DaemonLink::connect(socket)) {
        const bool is_main = socket.filename() == service_socket_path().filename() &&
                             !std::exchange(has_service, true);
        add_status_of(*daemon, socket, is_main, patience, report);
      } else if (errno == ECONNREFUSED) {
        remove_if_orphaned(socket);
      }
    } catch (const Error& error) {
      report["daemons"].push_back({{"socket", socket.string()}, {"error", error.what()}});
    }
  }
}

Target target_of(const Json& item, const Json& report) {
  const auto daemon = std::ranges::find_if(report.at("daemons"), [&](const Json& candidate) {
    return candidate.value("pid", Json()) == item.at("daemon_pid");
  });
  return {DaemonLink::open(daemon->value("socket", "")), item.at("id").get<std::uint64_t>()};
}

}  // namespace

Json gather_status(const std::string& socket, Seconds patience) {
  Json report{{"daemons", Json::array()}, {"jobs", Json::array()}, {"streams", Json::array()}};
  if (const std::string named = named_socket(socket); named.empty()) {
    add_every_daemon(patience, report);
  } else {
    add_status_of(*DaemonLink::open(named), named, true, patience, report);
  }
  return report;
}

std::shared_ptr<DaemonLink> connect_to_service(const std::string& socket) {
  if (const std::string named = named_socket(socket); !named.empty())
    return DaemonLink::open(named);
  for (const auto& path : service_socket_paths()) {
    if (auto daemon = DaemonLink::connect(path)) return daemon;
  }
  throw Error(
      R"(the service is not running. Start it with "systemctl --user enable --now stoker", )"
      R"(or run "stokerd".)");
}

Target find_target(const std::string& socket, const std::string& label) {
  const Json report = gather_status(socket, kCommandPatience);
  std::map<std::string, const Json*> by_number_alone;
  for (const char* list : {"jobs", "streams"}) {
    for (const Json& item : report.at(list)) {
      const std::string id = item.at("id").dump();
      if (item.at("label") == label ||
          fmt::format("{}.{}", item.at("daemon_pid").dump(), id) == label)
        return target_of(item, report);
      if (id == label) by_number_alone[item.value("label", "")] = &item;
    }
  }
  for (const Json& daemon : report.at("daemons")) {
    if (!daemon.contains("error")) continue;
    throw Error(fmt::format("{}: {}", daemon.value("socket", ""), daemon.value("error", "")));
  }
  if (by_number_alone.size() == 1) return target_of(*by_number_alone.begin()->second, report);
  if (by_number_alone.empty()) {
    if (report.at("daemons").empty()) connect_to_service(socket);  // says how to start it
    throw SpecError(
        fmt::format(R"(there is no job or stream "{}". "stoker status" lists them.)", label));
  }
  std::vector<std::string> labels;
  labels.reserve(by_number_alone.size());
  for (const auto& [candidate, item] : by_number_alone) labels.push_back(candidate);
  throw SpecError(
      fmt::format(R"(several daemons have a "{}". Give one of {}.)", label, format_names(labels)));
}

}  // namespace stoker
