#pragma once

#include <string>

#include "common/os/clock.hpp"
#include "common/protocol/job_progress.hpp"
#include "trainer/fit/outlet.hpp"

namespace stoker::trainer {

// A bar that redraws itself on a terminal, and elsewhere a plain line now and then.
class ProgressDisplay {
 public:
  explicit ProgressDisplay(int descriptor);
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay();  // clears the bar, so that an error starts on a clean line

  // A line that stays.
  void say(const std::string& line);
  // On standard error.
  void warn(const std::string& warning);
  void show(const JobProgress& progress, Seconds left);
  void clear_bar();

 private:
  Outlet outlet_;
  bool is_terminal_;
  bool bar_shown_ = false;
  Instant last_line_ = Clock::now();
};

std::string counted(std::uint64_t count, std::string_view noun);  // 1,000 samples
std::string format_duration(Seconds duration);                    // 4.2s, 3m07s, 1h02m
std::string format_score(double value);
std::string format_rate(double samples_per_second);

}  // namespace stoker::trainer
