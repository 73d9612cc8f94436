// How the stand-in behaves, as its environment says. docs/development.md has the variables.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace stand_in {

enum class Mode : std::uint8_t {
  kLate,      // work runs only when a wait of the host depends on it
  kEager,     // but uploads run at once, and blocks and threads in reverse
  kUnlocked,  // as late, and no memory of the caller's can be page-locked
};

Mode mode();

// True if STAND_IN_FAULT names this kind of fault for this call.
bool has_fault(std::string_view kind, std::string_view call);

// Spoils a call's result, or hangs or crashes, if STAND_IN_FAULT says so.
void apply_fault(std::string_view call, std::span<float> result);

// Ends the process over what a GPU might let pass today, or what the stand-in doesn't implement.
void insist(bool holds, std::string_view rule);

// For the module with planted faults: true if STAND_IN_PLANTED names this one.
bool is_planted(std::string_view name);

}  // namespace stand_in
