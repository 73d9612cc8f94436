#pragma once

#include <sys/types.h>

#include <atomic>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "client/link/unforked_descriptor.hpp"
#include "common/error.hpp"
#include "common/os/clock.hpp"
#include "common/os/socket.hpp"
#include "common/spec/json_fwd.hpp"

namespace stoker {

// The daemon has died, or doesn't answer.
class DaemonLost : public Error {
 public:
  using Error::Error;
};

// One connection to one daemon, for any number of threads.
class DaemonConnection {
 public:
  // Null, with errno set, if no daemon listens there.
  static std::shared_ptr<DaemonConnection> to_socket(const std::filesystem::path& socket);
  static std::shared_ptr<DaemonConnection> to_private_daemon(const std::filesystem::path& program);

  DaemonConnection(Descriptor socket, pid_t daemon, bool is_private);
  DaemonConnection(const DaemonConnection&) = delete;
  DaemonConnection& operator=(const DaemonConnection&) = delete;
  ~DaemonConnection();

  // Returns the method's result, or throws its error, or DaemonLost. `while_waiting` may throw.
  Json call(std::string_view method, const Json& params, Seconds patience,
            std::span<const int> descriptors = {}, const std::function<void()>& while_waiting = {});
  // Like call(), for an answer that may take any time. Only `while_waiting` ends the wait.
  Json await(std::string_view method, const Json& params,
             const std::function<void()>& while_waiting, std::span<const int> descriptors = {});
  // Never waits: a line that the daemon has no room for is dropped.
  void notify(std::string line);

  pid_t daemon() const { return daemon_; }
  bool is_open() const;
  bool is_daemon_stopped() const;
  // Whether to give up on a daemon that has shown no sign of life for this long.
  bool is_too_long(Seconds silence) const;
  // Closes the connection for all who share it, and kills a private daemon.
  void abandon();

 private:
  // These need the mutex.
  void flush();
  void receive();

  bool is_reaped_within(Seconds patience);

  UnforkedDescriptor socket_;
  pid_t daemon_;  // 0 if it is in another PID namespace
  std::atomic<bool> has_child_;
  pid_t owner_ = getpid();
  std::atomic<std::uint64_t> last_id_{0};

  std::mutex mutex_;  // never held while waiting
  LineReceiver receiver_;
  std::string unsent_;  // the rest of a line, which must go before any other
  std::map<std::uint64_t, std::optional<std::string>> answers_;  // of the calls under way
};

}  // namespace stoker
