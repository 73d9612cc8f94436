#pragma once

#include <filesystem>

#include "common/error.hpp"
#include "common/os/socket.hpp"
#include "common/protocol/status.hpp"
#include "daemon/host/last_signal.hpp"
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

  // `free_bytes` is the memory that no job holds.
  void on_tick(Instant now, std::uint64_t free_bytes);
  void on_exit(int wait_status);
  JobStatus status() const;
  void take_ticket(std::uint64_t ticket) { record_.ticket = ticket; }

  // What kind of error its last trainer ended with, if it told of one.
  const std::optional<ErrorKind>& reported_error() const { return reported_error_; }

 private:
  void read_lifeline();
  // As CUDA_VISIBLE_DEVICES names them.
  std::vector<std::string> gpu_names() const;

  pid_t spawn(Errand errand, Seconds deadline) override;
  void signal(pid_t pid, int signal) override;
  void set_paused(bool is_paused) override;
  bool is_stopped(pid_t pid) override;
  std::string whereabouts(pid_t pid) override;
  void save() override { store_.save(record_); }
  void log(const std::string& message, bool is_warning) override;

  JobRecord record_;
  bool is_readable_;
  std::optional<ErrorKind> reported_error_;
  std::uint64_t free_bytes_ = 0;
  JobStore& store_;
  std::filesystem::path daemon_socket_;
  Descriptor lifeline_;
  // A trainer that is stopped would never act on the SIGTERM that our death sends it.
  std::optional<LastSignal> wake_;
  LineReceiver receiver_;
  JobSupervisor supervisor_{record_, *this};
};

}  // namespace stoker
