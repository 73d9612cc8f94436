#pragma once

#include <filesystem>
#include <string>

#include "common/error.hpp"
#include "common/os/descriptor.hpp"
#include "common/protocol/job_needs.hpp"
#include "common/protocol/job_progress.hpp"
#include "common/spec/json_fwd.hpp"
#include "trainer/ranks/hang.hpp"

namespace stoker::trainer {

// What ties a submitted job's trainer to the service: its lifeline to the daemon, and the job's
// directory there. If the daemon dies, the trainer stops as on SIGTERM, and the next one resumes
// it.
class ServiceLink {
 public:
  explicit ServiceLink(std::filesystem::path directory);

  // Sends the output to the job's log, and waits until no earlier trainer of this job is left.
  void take_over();

  // Never waits: a report that the daemon has no room for is dropped.
  void report(const JobProgress& progress);
  // The last word does wait for room. False if it never came.
  bool report_finish(JobProgress progress);
  bool report_error(const std::string& message, ErrorKind kind);
  bool report_needs(const JobNeeds& needs);
  // It never waits either, and may outlive this.
  LossListener loss_listener() const;

  bool is_told_to_pause();
  // Until the job is resumed or stopped.
  void hold_still(JobProgress progress);

 private:
  bool flush();
  bool deliver(const Json& message);

  std::filesystem::path directory_;
  Descriptor lifeline_;
  Descriptor lock_;
  std::string unsent_;
  bool is_paused_ = false;
};

}  // namespace stoker::trainer
