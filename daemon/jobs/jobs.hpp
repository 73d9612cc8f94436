#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>

#include "common/error.hpp"
#include "daemon/host/client.hpp"
#include "daemon/jobs/submitted_job.hpp"

namespace stoker {

// What makes a daemon the service, to which jobs can be submitted.
struct ServiceSettings {
  std::filesystem::path socket;
  std::filesystem::path state_directory;
};

// A job on its way in: it is stored, and then taken as far as its first step, or tried and queued.
struct Submission {
  JobRequest request;
  std::optional<std::string> job_text;
  Instant start = Clock::now();
  std::uint64_t id = 0;
  std::uint64_t ticket = 0;
  std::future<void> storing;
  bool has_own_output = false;

  bool is_settled = false;
  std::optional<Error> refusal;     // if set, the job is forgotten
  std::optional<JobStatus> queued;  // as it was when it settled so
};

// The daemon's jobs: those submitted to it, and those that run in the foreground and report to it.
class Jobs {
 public:
  // Goes on with the stored jobs. Jobs and streams draw their numbers from one counter.
  Jobs(std::optional<ServiceSettings> service, std::uint64_t& last_id);

  // Doesn't wait. Ticks settle it.
  std::shared_ptr<const Submission> submit(const JobRequest& request,
                                           const std::optional<std::string>& job_text);
  void pause(std::uint64_t id);
  void resume(std::uint64_t id);
  void stop(std::uint64_t id);
  void remove(std::uint64_t id);
  LogExcerpt read_log(std::uint64_t id, std::uint64_t offset);

  void report(Client client, const JobProgress& progress);
  void drop_client(Client client) { foreground_.erase(client.id); }

  std::vector<JobStatus> status() const;
  JobStatus status_of(std::uint64_t id) const;
  bool contains(std::uint64_t id) const;

  std::optional<std::uint64_t> id_of_process(pid_t pid) const;

  bool needs_ticks() const;
  void on_tick(Instant now);
  void on_exit(pid_t pid, int wait_status);

  // Each trainer checkpoints and ends. The next daemon goes on with it.
  void shut_down();
  void kill_trainers();

 private:
  struct ForegroundJob {
    std::uint64_t id = 0;
    pid_t pid = 0;
    JobProgress progress;
  };

  void finish_opening_store();
  void settle_submissions();
  bool is_settled(Submission& submission);
  void require_own_output(SubmittedJob& job);
  void rule();
  std::uint64_t free_bytes() const;
  void forget_old_jobs();
  const ForegroundJob* foreground(std::uint64_t id) const;
  SubmittedJob& submitted(std::uint64_t id) const;
  SubmittedJob* submitted_by_pid(pid_t pid) const;

  std::optional<ServiceSettings> service_;
  std::uint64_t& last_id_;
  std::uint64_t last_ticket_ = 0;
  Capacity capacity_;
  std::optional<JobStore> store_;
  std::future<JobStore::Contents> opening_;
  std::optional<Error> store_failure_;  // of the latest try
  Instant next_store_try_;
  std::vector<std::shared_ptr<Submission>> submissions_;
  bool is_store_open_ = false;
  bool is_shutting_down_ = false;
  std::map<std::uint64_t, std::unique_ptr<SubmittedJob>> submitted_;
  std::map<std::uint64_t, ForegroundJob> foreground_;  // by client
};

}  // namespace stoker
