#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "common/protocol/job_progress.hpp"
#include "common/spec/json_fwd.hpp"

namespace stoker {

// A connection to stokerd. Streams may share one, also across threads.
class DaemonLink {
 public:
  // Connects to `socket`, else to $STOKER_SOCKET, else starts a private daemon, which ends with the
  // link or with this process. Unless told, its `program` is the stokerd beside this one.
  static std::shared_ptr<DaemonLink> open(std::optional<std::filesystem::path> socket = {},
                                          const std::filesystem::path& program = {});

  // Connects to a daemon that is running, or returns null with errno set.
  static std::shared_ptr<DaemonLink> connect(const std::filesystem::path& socket);

  DaemonLink(const DaemonLink&) = delete;
  DaemonLink& operator=(const DaemonLink&) = delete;
  ~DaemonLink();

  // Returns the method's result, or throws its error. No answer in `patience` is a StalledError.
  Json call(std::string_view method, const Json& params, std::chrono::duration<double> patience,
            std::span<const int> descriptors = {});

  // Never blocks or throws: a report that the daemon has no room for is dropped.
  void report_job(const JobProgress& progress) noexcept;

  // False once the daemon has closed the connection or died.
  bool connected() const;

 private:
  struct State;
  explicit DaemonLink(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace stoker
