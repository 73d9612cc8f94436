#pragma once

#include <filesystem>

#include "common/error.hpp"
#include "common/os/socket.hpp"
#include "common/protocol/status.hpp"
#include "daemon/jobs/job_store.hpp"
#include "daemon/jobs/job_supervisor.hpp"

namespace stoker {

// A job of the service, with its real trainer.
//
// The trainer reports on a socket of its own, its lifeline, a line of JSON at a time. That stays
// whole even if the trainer's streams move to another daemon.
class SubmittedJob final : private TrainerControl {
 public:
  SubmittedJob(StoredJob stored, JobStore& store, std::filesystem::path daemon_socket);

  const JobRecord& record() const { return record_; }
  bool is_readable() const { return is_readable_; }
  JobSupervisor& supervisor() { return supervisor_; }
  const JobSupervisor& supervisor() const { return supervisor_; }

  void on_tick(Instant now);
  void on_exit(int wait_status);
  JobStatus status() const;

  // What kind of error its last trainer ended with, if it told of one.
  const std::optional<ErrorKind>& reported_error() const { return reported_error_; }

 private:
  void read_lifeline();

  pid_t spawn() override;
  void signal(pid_t pid, int signal) override;
  void set_paused(bool is_paused) override;
  bool is_stopped(pid_t pid) override;
  std::string whereabouts(pid_t pid) override;
  void save() override { store_.save(record_); }
  void log(const std::string& message, bool is_warning) override;

  JobRecord record_;
  bool is_readable_;
  std::optional<ErrorKind> reported_error_;
  JobStore& store_;
  std::filesystem::path daemon_socket_;
  Descriptor lifeline_;
  LineReceiver receiver_;
  JobSupervisor supervisor_{record_, *this};
};

}  // namespace stoker
