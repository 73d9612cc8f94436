// A submitted job as it is stored. docs/service.md describes the format.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "common/os/clock.hpp"
#include "common/protocol/job_progress.hpp"
#include "common/spec/json_reader.hpp"
#include "daemon/jobs/job_queue.hpp"

namespace stoker {

inline constexpr std::uint64_t kJobFormat = 2;

enum class JobState : std::uint8_t { kRunning, kPaused, kStopped, kFinished, kFailed };
std::string job_state_name(JobState state);

// What the user asked for.
struct JobRequest {
  std::string path;  // of the job file, where relative paths start
  bool resume = false;
  bool overwrite = false;
  std::map<std::string, std::string> environment;
  std::uint64_t max_restarts = 5;
  Seconds hang_timeout{30};
  std::uint32_t ranks = 1;
  bool now = false;  // it never waits in the queue
};

struct JobRecord {
  std::uint64_t id = 0;
  JobRequest request;
  JobState state = JobState::kRunning;
  std::uint64_t restarts = 0;
  std::string error;
  JobProgress progress;
  std::uint64_t format = kJobFormat;  // it stays, since it tells the trainer what the job means
  std::uint64_t ticket = 0;
  std::optional<Share> share;  // a running job without one is in the queue
  std::string output;          // once a trainer has told
};

// The parameters of "submit".
JobRequest parse_job_request(const JsonValue& params);

std::string job_record_text(const JobRecord& record);
// Refuses a later format.
JobRecord parse_job_record(std::uint64_t id, const Json& stored);

}  // namespace stoker
