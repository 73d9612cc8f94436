// The commands that hand jobs to the service, and control them there.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace stoker {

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
};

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
