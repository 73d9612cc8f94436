#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>

#include "common/os/cpus.hpp"
#include "common/protocol/job_progress.hpp"
#include "common/spec/json_fwd.hpp"

namespace stoker {

class DaemonConnection;
struct TrainerRequest;

// The way to stokerd, which outlasts any one daemon. Streams may share one, also across threads.
class DaemonLink {
 public:
  // Connects to `socket`, else to $STOKER_SOCKET, else starts a private daemon, which ends with the
  // link or with this process. Unless told, its `program` is the stokerd beside this one.
  static std::shared_ptr<DaemonLink> open(std::optional<std::filesystem::path> socket = {},
                                          const std::filesystem::path& program = {});

  // Connects to a daemon that is running, or returns null with errno set.
  static std::shared_ptr<DaemonLink> connect(const std::filesystem::path& socket);

  // Returns the method's result, or throws its error. No answer in `patience` is an error too.
  Json call(std::string_view method, const Json& params,
            std::chrono::duration<double> patience) const;

  // The cores for a trainer. They are its own for as long as the link lasts.
  CpuList place_trainer(const TrainerRequest& request);

  // Never waits for the daemon, or throws: a report that it has no room for is dropped.
  void report_job(const JobProgress& progress) const noexcept;

  std::shared_ptr<DaemonConnection> connection() const;
  // Connects to the named socket again, or else starts a private daemon, unless another stream
  // already has.
  std::shared_ptr<DaemonConnection> replace(DaemonConnection& lost);

 private:
  explicit DaemonLink(std::shared_ptr<DaemonConnection> connection)
      : connection_(std::move(connection)) {}

  std::optional<std::filesystem::path> socket_;
  std::filesystem::path program_;
  mutable std::mutex mutex_;
  std::shared_ptr<DaemonConnection> connection_;
  std::string reservation_;  // what tells the next daemon of the trainer's cores
};

}  // namespace stoker
