// Whether a process that is not the daemon's child still lives.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

namespace stoker {

// In ticks since boot, which tells it from a later one with its number. Nothing if /proc won't say.
std::optional<std::uint64_t> birth_of_process(pid_t pid);

// False when in doubt, as when the daemon is out of descriptors.
bool has_process_ended(pid_t pid, std::uint64_t birth);

}  // namespace stoker
