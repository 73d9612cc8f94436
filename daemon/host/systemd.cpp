#include "daemon/host/systemd.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cstddef>
#include <cstdlib>

#include "common/error.hpp"
#include "common/os/process.hpp"

namespace stoker {
namespace {

std::string take_variable(const char* name) {
  const char* value = std::getenv(name);
  std::string text = value == nullptr ? "" : value;
  unsetenv(name);
  return text;
}

int socket_option(int socket, int option) {
  int value = -1;
  socklen_t size = sizeof value;
  getsockopt(socket, SOL_SOCKET, option, &value, &size);
  return value;
}

Descriptor adopt_listener(const std::string& count) {
  Descriptor listener(kFirstPassedDescriptor);
  if (count != "1" || socket_option(listener.get(), SO_DOMAIN) != AF_UNIX ||
      socket_option(listener.get(), SO_TYPE) != SOCK_STREAM ||
      socket_option(listener.get(), SO_ACCEPTCONN) != 1) {
    throw SpecError(
        "the socket unit must pass one listening Unix socket. Give it one ListenStream= with a "
        "path, and Accept=no.");
  }
  // Listening again makes this process, not the manager, the peer that clients see.
  if (fcntl(listener.get(), F_SETFD, FD_CLOEXEC) != 0 ||
      fcntl(listener.get(), F_SETFL, O_NONBLOCK) != 0 || listen(listener.get(), SOMAXCONN) != 0) {
    throw_errno("can't take over the socket");
  }
  return listener;
}

}  // namespace

ServiceManager::ServiceManager() : address_(take_variable("NOTIFY_SOCKET")) {
  const std::string pid = std::to_string(getpid());
  const std::string sockets = take_variable("LISTEN_FDS");
  take_variable("LISTEN_FDNAMES");
  if (take_variable("LISTEN_PID") == pid && sockets != "0") listener_ = adopt_listener(sockets);

  const double microseconds = std::strtod(take_variable("WATCHDOG_USEC").c_str(), nullptr);
  const std::string watched = take_variable("WATCHDOG_PID");
  if (microseconds > 0 && (watched.empty() || watched == pid)) {
    watchdog_interval_ = Seconds(microseconds / 1e6 / 4);
  }
}

void ServiceManager::notify(std::string_view state) const {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (address_.empty() || address_.size() >= sizeof address.sun_path) return;
  address_.copy(address.sun_path, address_.size());
  if (address_.front() == '@') address.sun_path[0] = '\0';
  const Descriptor sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sendto(sender.get(), state.data(), state.size(), MSG_NOSIGNAL | MSG_DONTWAIT,
         reinterpret_cast<const sockaddr*>(&address),
         offsetof(sockaddr_un, sun_path) + address_.size());
}

bool is_standard_error_the_journal() {
  const char* journal = std::getenv("JOURNAL_STREAM");
  struct stat status{};
  return journal != nullptr && fstat(STDERR_FILENO, &status) == 0 &&
         fmt::format("{}:{}", status.st_dev, status.st_ino) == journal;
}

}  // namespace stoker
