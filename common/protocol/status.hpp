// What a daemon tells of its jobs and streams. docs/protocol.md says what each member means.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/os/cpus.hpp"
#include "common/protocol/job_progress.hpp"
#include "common/shm/time_use.hpp"
#include "common/spec/json_fwd.hpp"

namespace stoker {

class ControlBlock;

// The stage of a stream that has opened.
inline constexpr const char* kRunningStage = "running";
// The state of a job that waits for its turn.
inline constexpr const char* kQueuedState = "queued";

enum class WorkerState : std::uint8_t { kStarting, kIdle, kWorking, kReading, kReplacing };
std::string_view name_of(WorkerState state);

struct WorkerStatus {
  std::optional<pid_t> pid;
  int cpu = 0;
  WorkerState state = WorkerState::kStarting;
};

// A TimeUse as users see it, in seconds.
struct TimeAccount {
  static TimeAccount of(const TimeUse& use);

  double elapsed = 0;
  double consumer_waiting = 0;
  double reading = 0;
  double decoding = 0;
  double copying = 0;
  double workers_waiting = 0;
  double python = 0;
  double transform = 0;
};

inline constexpr std::array kTimeAccountParts{
    std::pair{"elapsed", &TimeAccount::elapsed},
    std::pair{"consumer_waiting", &TimeAccount::consumer_waiting},
    std::pair{"reading", &TimeAccount::reading},
    std::pair{"decoding", &TimeAccount::decoding},
    std::pair{"copying", &TimeAccount::copying},
    std::pair{"workers_waiting", &TimeAccount::workers_waiting},
    std::pair{"python", &TimeAccount::python},
    std::pair{"transform", &TimeAccount::transform}};

// Decoded fields that other streams may hold too.
struct SharedStatus {
  std::vector<std::string> fields;
  std::uint64_t bytes = 0;
  std::uint32_t streams = 1;
  double decoded_here = 0;  // as a share
};

struct StreamStatus {
  // What the control block tells with or without a daemon.
  static StreamStatus of(const ControlBlock& control, const TimeUse& total, const TimeUse& recent);

  bool is_running() const { return state == kRunningStage; }

  std::optional<std::uint64_t> id;  // none between two daemons
  pid_t consumer_pid = 0;
  std::optional<std::uint64_t> job;
  std::string name;
  std::string state;  // its stage, "failed" or "no daemon"
  std::vector<WorkerStatus> workers;
  bool are_workers_auto = false;
  std::uint32_t cores_for_workers = 1;
  std::uint32_t most_workers = 1;
  CpuList cpus;
  std::uint32_t prefetch = 0;
  std::uint32_t ready = 0;
  std::uint64_t restarts = 0;
  Bottleneck bottleneck = Bottleneck::kConsumer;
  std::string verdict;
  std::uint64_t batches = 0;
  std::uint64_t samples = 0;
  double samples_per_second = 0;
  TimeAccount seconds;
  TimeAccount recent_seconds;
  std::vector<SharedStatus> shared;
  std::string error;  // empty unless it failed
};

struct JobStatus {
  bool has_finished() const { return progress.state == "finished"; }
  bool is_queued() const { return progress.state == kQueuedState; }
  bool is_yet_to_obey() const {
    return progress.state == "pausing" || progress.state == "stopping";
  }

  std::uint64_t id = 0;
  std::optional<pid_t> pid;
  JobProgress progress;  // with the job's state in place of its trainer's phase
  bool is_submitted = true;
  std::uint64_t restarts = 0;
  std::string error;  // empty unless it failed
  std::vector<std::string> gpus;
  std::optional<std::uint64_t> place;  // in the queue, from 1
  std::string waits_for;               // empty unless it is queued
};

struct DaemonStatus {
  pid_t pid = 0;
  std::string version;
  std::vector<JobStatus> jobs;
  std::vector<StreamStatus> streams;
};

Json status_json(const StreamStatus& stream);
Json status_json(const JobStatus& job);
Json status_json(const DaemonStatus& daemon);

// The daemon may be of another version, so absent keys keep their defaults, and others are ignored.
StreamStatus parse_stream_status(const Json& json);
JobStatus parse_job_status(const Json& json);
DaemonStatus parse_daemon_status(const Json& json);

}  // namespace stoker
