// Rank 0 reads the job, its model and its checkpoint. The others have them from it, so they need
// none of those files, and can't see another version of one.
#pragma once

#include "trainer/job/job.hpp"
#include "trainer/ranks/ranks.hpp"
#include "trainer/results/output_directory.hpp"

namespace stoker::trainer {

// A run keeps the batch that its ranks had between them, so on another number each gets another.
void fit_batch_to_run(Job& job, const OutputDirectory& output, std::size_t ranks);

void send_job(Ranks& ranks, const Job& job, const Json& document);
Job receive_job(Ranks& ranks, const std::filesystem::path& job_file);

}  // namespace stoker::trainer
