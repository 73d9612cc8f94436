// JSON-RPC 2.0, as docs/protocol.md describes it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/error.hpp"
#include "common/os/clock.hpp"
#include "common/os/cpus.hpp"
#include "common/protocol/job_progress.hpp"
#include "common/spec/json_reader.hpp"

namespace stoker {

inline constexpr int kRpcParseError = -32700;
inline constexpr int kRpcInvalidRequest = -32600;
inline constexpr int kRpcUnknownMethod = -32601;

int rpc_code_of(ErrorKind kind);
ErrorKind error_kind_of(int rpc_code);

// The parameters of "stream.open", which comes with the descriptors of the crew's segments.
struct CrewRequest {
  std::optional<std::uint64_t> stream;  // the stream whose present crew this one replaces
  std::string name;
  std::string stage;  // such as "opening" or "running"
  CpuList cpus;       // those to choose from
  std::optional<Seconds> hang_timeout;
  Seconds give_up_after{120};
};

Json crew_request_json(const CrewRequest& request);
CrewRequest parse_crew_request(const JsonValue& params);

// The parameters of "job.report".
Json job_progress_json(const JobProgress& progress);
JobProgress parse_job_progress(const JsonValue& params);

}  // namespace stoker
