#include "cli/daemons.hpp"

#include <fmt/format.h>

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

void add_status_of(DaemonLink& link, const std::string& socket, bool is_main, Seconds patience,
                   Overview& overview) {
  const DaemonStatus daemon = parse_daemon_status(link.call("status", Json::object(), patience));
  overview.daemons.push_back({socket, daemon.pid, daemon.version});
  const auto list = [&]<typename Status>(std::uint64_t id, const Status& status) {
    return Listed<Status>{is_main ? std::to_string(id) : fmt::format("{}.{}", daemon.pid, id), id,
                          daemon.pid, status};
  };
  for (const JobStatus& job : daemon.jobs) overview.jobs.push_back(list(job.id, job));
  for (const StreamStatus& stream : daemon.streams)
    overview.streams.push_back(list(stream.id.value_or(0), stream));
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

void add_every_daemon(Seconds patience, Overview& overview) {
  bool has_service = false;
  for (const auto& socket : every_socket()) {
    try {
      if (const auto daemon = DaemonLink::connect(socket)) {
        const bool is_main = socket.filename() == service_socket_path().filename() &&
                             !std::exchange(has_service, true);
        add_status_of(*daemon, socket, is_main, patience, overview);
      } else if (errno == ECONNREFUSED) {
        remove_if_orphaned(socket);
      }
    } catch (const Error& error) {
      overview.daemons.push_back({.socket = socket, .error = error.what()});
    }
  }
}

struct Address {
  pid_t daemon_pid = 0;
  std::uint64_t id = 0;
};

Target target_at(Address address, const Overview& overview) {
  const auto daemon = std::ranges::find(overview.daemons, address.daemon_pid, &FoundDaemon::pid);
  return {DaemonLink::open(daemon->socket), address.id};
}

}  // namespace

Overview gather_status(const std::string& socket, Seconds patience) {
  Overview overview;
  if (const std::string named = named_socket(socket); named.empty()) {
    add_every_daemon(patience, overview);
  } else {
    add_status_of(*DaemonLink::open(named), named, true, patience, overview);
  }
  return overview;
}

std::shared_ptr<DaemonLink> connect_to_service(const std::string& socket) {
  if (const std::string named = named_socket(socket); !named.empty())
    return DaemonLink::open(named);
  for (const auto& path : service_socket_paths()) {
    if (auto daemon = DaemonLink::connect(path)) return daemon;
  }
  throw Error(
      R"(the service is not running. Start it with "stoker service install", or run "stokerd".)");
}

Target find_target(const std::string& socket, const std::string& label) {
  const Overview overview = gather_status(socket, kCommandPatience);
  std::map<std::string, Address> by_label;
  for (const auto& job : overview.jobs) by_label[job.label] = {job.daemon_pid, job.id};
  for (const auto& stream : overview.streams)
    by_label[stream.label] = {stream.daemon_pid, stream.id};
  std::vector<std::string> labels;  // of those that have this number
  for (const auto& [candidate, address] : by_label) {
    if (candidate == label || fmt::format("{}.{}", address.daemon_pid, address.id) == label)
      return target_at(address, overview);
    if (std::to_string(address.id) == label) labels.push_back(candidate);
  }
  for (const FoundDaemon& daemon : overview.daemons) {
    if (!daemon.error.empty()) throw Error(fmt::format("{}: {}", daemon.socket, daemon.error));
  }
  if (labels.size() == 1) return target_at(by_label.at(labels.front()), overview);
  if (labels.empty()) {
    if (overview.daemons.empty()) connect_to_service(socket);  // says how to start it
    throw SpecError(
        fmt::format(R"(there is no job or stream "{}". "stoker status" lists them.)", label));
  }
  throw SpecError(
      fmt::format(R"(several daemons have a "{}". Give one of {}.)", label, format_names(labels)));
}

}  // namespace stoker
