// `stoker evaluate` and `stoker predict`. When asked to stop they throw Interrupted, and leave
// nothing behind.
#pragma once

#include <filesystem>
#include <string>

namespace stoker::trainer {

class Ranks;

struct InferenceArguments {
  std::filesystem::path job_file;
  std::string on;  // "validation", "test", a file, or empty
  bool json = false;
};

void evaluate(const InferenceArguments& arguments);
void predict(const InferenceArguments& arguments, const std::filesystem::path& file,
             bool may_replace, Ranks& ranks);

}  // namespace stoker::trainer
