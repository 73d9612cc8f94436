#pragma once

#include <filesystem>

#include "trainer/fit/output_directory.hpp"

namespace stoker::trainer {

// `stoker train`. With `json`, standard output gets only a report, and progress goes to standard
// error.
void train(const std::filesystem::path& job_file, EarlierRun earlier, bool json);

}  // namespace stoker::trainer
