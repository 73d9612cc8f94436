#pragma once

#include <cstdint>
#include <string>

#include "client/link/outlet.hpp"
#include "common/os/clock.hpp"

namespace stoker {

// Shows how far some work has come: on a terminal in one line that is redrawn and at last erased,
// and elsewhere in a plain line now and then. It never waits for its reader.
class ProgressDisplay {
 public:
  // Work that is over within `quiet` shows nothing.
  explicit ProgressDisplay(int descriptor, Seconds quiet = {});
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay();  // clears the bar, so that an error starts on a clean line

  // A line that stays.
  void say(const std::string& line);
  // On standard error.
  void warn(const std::string& warning);

  // Whether show() would show anything now. Cheap.
  bool is_due() const { return Clock::now() >= next_; }
  // The head, a bar for the share that is done, and the tail.
  void show(const std::string& head, double share, const std::string& tail);
  // The same for a task of `total` equal parts, with the time that is left.
  void show_count(std::string_view task, std::uint64_t done, std::uint64_t total);
  void clear_bar();

 private:
  Outlet outlet_;
  bool is_terminal_;
  bool bar_shown_ = false;
  Instant start_ = Clock::now();
  Instant next_;
};

// For a stage of opening a stream, on standard error.
ProgressDisplay display_for_a_wait();

}  // namespace stoker
