// The limits of this process's control groups, version 1 or 2.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace stoker {

// The directories whose limits on a `controller` apply here: our group's, and all above it.
std::vector<std::filesystem::path> cgroup_directories(const std::string& controller,
                                                      const std::filesystem::path& root = "/");

// How many cores the CPU quota can keep busy, rounded up. A great many if there is none.
std::uint32_t cores_within_quota(const std::filesystem::path& root = "/");

// The machine's memory, or its control group's limit if that is less.
std::uint64_t memory_limit_bytes();

}  // namespace stoker
