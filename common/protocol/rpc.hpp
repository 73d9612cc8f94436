// JSON-RPC 2.0, as docs/protocol.md describes it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/error.hpp"
#include "common/os/clock.hpp"
#include "common/os/cpus.hpp"
#include "common/protocol/job_progress.hpp"
#include "common/spec/json_reader.hpp"
#include "common/spec/ranks.hpp"

namespace stoker {

inline constexpr int kRpcParseError = -32700;
inline constexpr int kRpcInvalidRequest = -32600;
inline constexpr int kRpcUnknownMethod = -32601;

int rpc_code_of(ErrorKind kind);
ErrorKind error_kind_of(int rpc_code);

// As in a Plan.
struct CrewSize {
  std::uint32_t workers = 1;
  std::uint32_t prefetch = 0;
  bool are_workers_auto = false;
  bool is_prefetch_auto = false;
  std::uint32_t most_auto_workers = 1;
  std::uint32_t most_prefetch = 0;
  double decodes_per_byte = 1;
};

// The parameters of "stream.open", which comes with the descriptors of the crew's segments.
struct CrewRequest {
  std::optional<std::uint64_t> stream;  // the stream whose present crew this one replaces
  std::string name;
  std::string stage;  // such as "opening" or "running"
  CpuList cpus;       // those to choose from
  bool are_cpus_told = false;
  LocalRank local;
  std::optional<int> node;  // of the consumer's GPU
  CrewSize size;
  std::optional<Seconds> hang_timeout;
  Seconds give_up_after{120};
  std::uint32_t sharer = 0;
  std::vector<std::vector<std::string>> shared_fields;  // in each of its shared segments
};

Json crew_request_json(const CrewRequest& request);
CrewRequest parse_crew_request(const JsonValue& params);

// Its answer.
struct CrewPlacement {
  std::uint64_t stream = 0;
  std::vector<int> cpus;    // one for each worker
  std::optional<int> node;  // of their memory, on a machine with several
};

Json crew_placement_json(const CrewPlacement& placement);
CrewPlacement parse_crew_placement(const Json& result);

// The parameters of "job.place", which answers with the trainer's cores. What is optional is as the
// job has it.
struct TrainerRequest {
  CpuList allowed;
  bool computes_on_host = true;
  std::optional<int> node;  // of its GPU
  std::optional<CpuList> cpus;
  std::optional<std::size_t> threads;
  std::optional<CpuList> worker_cpus;
  std::optional<std::uint32_t> workers;
};

Json trainer_request_json(const TrainerRequest& request);
TrainerRequest parse_trainer_request(const JsonValue& params);

// The parameters of "job.report".
Json job_progress_json(const JobProgress& progress);
JobProgress parse_job_progress(const JsonValue& params);

}  // namespace stoker
