#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/os/clock.hpp"

namespace stoker {

// The first descriptor number that spawn_process gives to the child.
inline constexpr int kFirstPassedDescriptor = 3;

// The path of another of Stoker's programs: they are installed side by side.
std::filesystem::path sibling_program(std::string_view name);

struct SpawnOptions {
  std::span<const int> descriptors;  // become 3, 4, ... in the child
  bool own_process_group = false;    // keeps the terminal's Ctrl-C away from the child
  std::map<std::string, std::string> environment;  // set on top of ours
  bool inherits_environment = true;
  // What it gets when the calling thread ends, even before its program has run.
  int parent_death_signal = 0;
};

// Starts a program with default signal handling, no input or output, and our standard error.
pid_t spawn_process(const std::filesystem::path& program, const std::vector<std::string>& arguments,
                    const SpawnOptions& options);

// Runs a program in place of this one.
[[noreturn]] void replace_process(const std::filesystem::path& program,
                                  const std::vector<std::string>& arguments);

// Then its number can't have been reused.
bool is_unreaped_child(pid_t pid);

// The state letter of /proc/PID/stat, or 0 if the process is gone.
char process_state(pid_t pid);

struct ProcessUsage {
  enum class State : std::uint8_t { kWaiting, kRunnable, kStopped };

  State state = State::kWaiting;
  Seconds user_time{};              // on a core, and outside the kernel
  std::uint64_t private_bytes = 0;  // that are resident
};
// Nothing if /proc doesn't show it as a child of ours.
std::optional<ProcessUsage> usage_of_child(pid_t pid);

// Such as "stopped", "running" or "in folio_wait_bit".
std::string process_whereabouts(pid_t pid);

// Such as "exited with status 1", from waitpid's status.
std::string describe_exit(int wait_status);

}  // namespace stoker
