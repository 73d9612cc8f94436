#pragma once

#include <sys/types.h>

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace stoker {

// The first descriptor number that spawn_process gives to the child.
inline constexpr int kFirstPassedDescriptor = 3;

// The path of another of Stoker's programs: they are installed side by side.
std::filesystem::path sibling_program(std::string_view name);

struct SpawnOptions {
  std::span<const int> descriptors;  // become 3, 4, ... in the child
  bool own_process_group = false;    // keeps the terminal's Ctrl-C away from the child
};

// Starts a program with default signal handling, no input or output, and our standard error.
pid_t spawn_process(const std::filesystem::path& program, const std::vector<std::string>& arguments,
                    const SpawnOptions& options);

// Runs a program in place of this one.
[[noreturn]] void replace_process(const std::filesystem::path& program,
                                  const std::vector<std::string>& arguments);

// The state letter of /proc/PID/stat, or 0 if the process is gone.
char process_state(pid_t pid);

// The kernel function in which a process waits, or "" if it runs or is gone.
std::string process_wait_channel(pid_t pid);

}  // namespace stoker
