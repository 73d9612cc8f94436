// The commands that hand jobs to the service, and control them there.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace stoker {

struct JobStatus;

struct ControlArguments {
  std::string socket;
  std::string label;  // the ID
  bool as_json = false;
};

struct SubmitArguments {
  std::string job_file;
  bool resume = false;
  bool overwrite = false;
  std::optional<std::uint64_t> max_restarts;
  std::optional<double> hang_timeout;
  std::optional<std::uint32_t> ranks;
  bool now = false;
};

// Of a job that is queued.
std::string describe_wait(const JobStatus& job);

void run_submit(const SubmitArguments& job, const ControlArguments& control);

// "pause", "resume" or "stop". Returns once the trainer has obeyed.
void run_order(const std::string& method, const ControlArguments& control);

// Each of `changes` is KEY=VALUE.
void run_set(const ControlArguments& control, const std::vector<std::string>& changes);

// Returns the exit status: 1 if it followed a job that didn't finish.
int run_logs(const ControlArguments& control, bool follow);
// Throws unless the job finishes.
void run_wait(const ControlArguments& control);
void run_remove(const ControlArguments& control);

}  // namespace stoker
