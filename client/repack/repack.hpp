// Writes a copy of an HDF5 file in which every dataset is contiguous.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/spec/stream_spec.hpp"

namespace stoker {

struct RepackRequest {
  StreamSpec source;  // its one file, and `memory`, `workers` and `cpus`
  std::filesystem::path output;
  bool may_overwrite = false;
  std::optional<std::uint64_t> shuffle_seed;
  std::vector<std::string> fields;  // the datasets to shuffle; empty for all that have rows
};

struct RepackListener {
  // Runs often, with bytes of values; `total` is 0 until it is known. It may throw to end the work.
  std::function<void(std::uint64_t done, std::uint64_t total)> on_progress;
  std::function<void(const std::string&)> on_warning;
};

struct RepackResult {
  std::filesystem::path output;
  std::uint64_t input_bytes = 0;
  std::uint64_t output_bytes = 0;
  std::uint64_t datasets = 0;
  std::vector<std::string> shuffled;  // datasets
};

// After a failure there is no output, and what it would have replaced is untouched.
RepackResult repack(const RepackRequest& request, const RepackListener& listener);

}  // namespace stoker
