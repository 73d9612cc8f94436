// A job written out again. Both take one whose streams, device and cores are as they were resolved.
#pragma once

#include <string>

#include "trainer/job/job.hpp"
#include "trainer/results/checkpoint.hpp"

namespace stoker::trainer {

// Itself a job file, with every default spelt out and every path absolute.
std::string resolved_job_text(const Job& job);

RunIdentity run_identity(const Job& job, std::uint64_t training_samples);

}  // namespace stoker::trainer
