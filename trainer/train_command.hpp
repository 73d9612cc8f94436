#pragma once

#include <filesystem>

#include "trainer/fit/output_directory.hpp"

namespace stoker::trainer {

// `stoker train`. With `json`, standard output gets only a report, and progress goes to standard
// error.
void train(const std::filesystem::path& job_file, EarlierRun earlier, bool json);

// Throws what train() would before it opened the data, and changes nothing.
void check_job(const std::filesystem::path& job_file, EarlierRun earlier);

// A submitted job, whose files are in `directory`. Returns the exit status.
int train_for_service(const std::filesystem::path& job_file, EarlierRun earlier,
                      const std::filesystem::path& directory);

}  // namespace stoker::trainer
