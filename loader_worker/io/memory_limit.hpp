#pragma once

#include <cstdint>

namespace stoker {

// The most that this process's page cache could hold: the RAM, or a cgroup's limit if lower.
std::uint64_t memory_limit_bytes();

}  // namespace stoker
