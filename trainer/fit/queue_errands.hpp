// What a trainer finds out for the service's queue.
#pragma once

#include "common/protocol/job_needs.hpp"
#include "trainer/fit/resources.hpp"
#include "trainer/results/output_directory.hpp"

namespace stoker::trainer {

// By the job's keys alone: its streams count with all that `memory` allows them.
JobNeeds needs_by_keys(const Job& job);
// The cores and the memory that it has turned out to take.
JobNeeds needs_when_open(const Resources& resources);

// Throws what is wrong with a job that must wait. The GPUs are other jobs', so it uses the CPU, and
// it keeps to about `room_bytes`. Writes nothing.
JobNeeds try_job(Job job, OutputDirectory& output, JobReporter& reporter, std::uint64_t room_bytes);

}  // namespace stoker::trainer
