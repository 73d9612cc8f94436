#include "client/link/daemon_link.hpp"

#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <nlohmann/json.hpp>

#include "client/link/daemon_connection.hpp"
#include "common/protocol/rpc.hpp"

namespace stoker {
namespace {

std::string notification_line(const char* method, const Json& params) {
  return dump_json({{"jsonrpc", "2.0"}, {"method", method}, {"params", params}}) + '\n';
}

}  // namespace

std::shared_ptr<DaemonLink> DaemonLink::connect(const std::filesystem::path& socket) {
  auto connection = DaemonConnection::to_socket(socket);
  if (!connection) return nullptr;
  std::shared_ptr<DaemonLink> link(new DaemonLink(std::move(connection)));
  link->socket_ = absolute(socket);
  return link;
}

std::shared_ptr<DaemonLink> DaemonLink::open(std::optional<std::filesystem::path> socket,
                                             const std::filesystem::path& program) {
  const char* from_environment = std::getenv("STOKER_SOCKET");
  if (!socket && from_environment != nullptr && *from_environment != '\0')
    socket = from_environment;
  auto link = socket ? connect(*socket)
                     : std::shared_ptr<DaemonLink>(
                           new DaemonLink(DaemonConnection::to_private_daemon(program)));
  if (!link) {
    throw Error(fmt::format(
        "no daemon at {0}: {1}. Start one with \"stokerd --socket {0}\", or name no socket.",
        socket->string(), std::strerror(errno)));
  }
  link->program_ = program;
  return link;
}

Json DaemonLink::call(std::string_view method, const Json& params, Seconds patience) const {
  return connection()->call(method, params, patience);
}

CpuList DaemonLink::place_trainer(const TrainerRequest& request) {
  const auto ask = [&](DaemonConnection& daemon) {
    TrainerRequest granted = request;
    granted.cpus =
        daemon.call("job.place", trainer_request_json(request), Seconds(10)).get<CpuList>();
    const std::scoped_lock lock(mutex_);
    reservation_ = notification_line("job.place", trainer_request_json(granted));
    return *granted.cpus;
  };
  const std::shared_ptr<DaemonConnection> daemon = connection();
  try {
    return ask(*daemon);
  } catch (const DaemonLost&) {
    return ask(*replace(*daemon));
  }
}

void DaemonLink::report_job(const JobProgress& progress) const noexcept {
  try {
    connection()->notify(notification_line("job.report", job_progress_json(progress)));
  } catch (const std::exception&) {
    return;  // the report is dropped like any other
  }
}

std::shared_ptr<DaemonConnection> DaemonLink::connection() const {
  const std::scoped_lock lock(mutex_);
  return connection_;
}

std::shared_ptr<DaemonConnection> DaemonLink::replace(DaemonConnection& lost) {
  const std::scoped_lock lock(mutex_);
  if (connection_.get() != &lost) return connection_;
  const bool is_silent = lost.is_open();
  lost.abandon();
  // The kernel would accept a connection on behalf of the daemon that is silent.
  auto named = socket_ && !is_silent ? DaemonConnection::to_socket(*socket_) : nullptr;
  connection_ = named ? named : DaemonConnection::to_private_daemon(program_);
  std::fputs(fmt::format("stoker: the daemon {}; going on with {}\n",
                         is_silent ? "doesn't answer" : "has gone",
                         named ? "the one at " + socket_->string() : "a new private one")
                 .c_str(),
             stderr);
  try {
    if (!reservation_.empty()) connection_->notify(reservation_);
  } catch (const DaemonLost&) {
    return connection_;  // its first call will find that out
  }
  return connection_;
}

}  // namespace stoker
