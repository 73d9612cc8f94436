// Says exactly what a result was worked out from, so that a cached one is never stale.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "common/spec/stream_spec.hpp"
#include "loader_worker/array/catalog.hpp"

namespace stoker {

using WallTime = std::chrono::system_clock::time_point;

// This program, and all in `spec` that a survey depends on. `files` are its globs' matches.
std::string describe_request(const StreamSpec& spec, const std::vector<std::string>& files);

// Each file's path, inode, size and times. Nothing if one is not as the catalog has it, or had
// changed so shortly before `read_from` that another change might have left the same times.
std::optional<std::string> describe_files(const Catalog& catalog, WallTime read_from, Pulse& pulse);

}  // namespace stoker
