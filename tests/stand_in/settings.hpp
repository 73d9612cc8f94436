// How the stand-in behaves, as its environment says. docs/development.md has the variables.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace stand_in {

enum class Mode : std::uint8_t {
  kLate,   // work runs only when a wait of the host depends on it
  kEager,  // but uploads and collectives run at once, and blocks and threads in reverse
  kBare,   // as late, without page locks, captures, bfloat16, TF32 and persistent cells
};

Mode mode();

// STAND_IN_GPUS, or 1.
int gpu_count();

// True if STAND_IN_FAULT names this kind of fault for this call.
bool has_fault(std::string_view kind, std::string_view call);

// Spoils a call's result, or hangs or crashes, if STAND_IN_FAULT says so.
void apply_fault(std::string_view call, std::span<float> result);

// Adds a line to the file STAND_IN_LOG, if that is set.
void log_call(std::string_view kind);

// Ends the process over what a GPU might let pass today, or what the stand-in doesn't implement.
void insist(bool holds, std::string_view rule);

// For the module with planted faults: true if STAND_IN_PLANTED names this one.
bool is_planted(std::string_view name);

// For a planted fault: an array as if its bytes were an argument. If it lies in the latest upload,
// this is a copy of what that brought, and else the array itself.
void* by_value(void* array);

}  // namespace stand_in
