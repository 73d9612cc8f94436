// What a submitted job's trainer tells the service of one rank's needs, for the queue.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/os/cpus.hpp"
#include "common/spec/json_fwd.hpp"

namespace stoker {

class JsonValue;

struct VisibleGpu {
  std::string uuid;  // the same for every job, whatever its environment
  std::string name;  // for CUDA_VISIBLE_DEVICES in this job's
};

struct JobNeeds {
  std::vector<VisibleGpu> gpus;             // all that it sees; none for a job on the CPU
  std::optional<std::uint32_t> gpu_number;  // if it asks for one of them
  std::uint32_t cores = 0;                  // none on a GPU
  CpuList cpus;                             // if it fills cores that it names
  std::uint64_t memory_bytes = 0;
  std::string output;
};

Json job_needs_json(const JobNeeds& needs);
JobNeeds parse_job_needs(const JsonValue& json);

}  // namespace stoker
