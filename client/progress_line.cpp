#include "client/progress_line.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>

namespace stoker {

using namespace std::chrono_literals;

ProgressLine::ProgressLine(std::string task)
    : task_(std::move(task)),
      is_terminal_(isatty(STDERR_FILENO) != 0),
      next_(start_ + (is_terminal_ ? 1s : 2s)) {}

ProgressLine::~ProgressLine() {
  if (is_terminal_ && is_shown_) std::fputs("\r\x1b[K", stderr);
}

void ProgressLine::update(std::uint64_t done, std::uint64_t total) {
  const Instant now = Clock::now();
  if (now < next_) return;
  next_ = now + (is_terminal_ ? 250ms : 15000ms);
  is_shown_ = true;
  const double seconds = Seconds(now - start_).count();
  const double share = done == 0 ? 0 : static_cast<double>(done) / static_cast<double>(total);
  const std::string line = done == 0 ? fmt::format("stoker: {}: {:.0f} s so far", task_, seconds)
                                     : fmt::format("stoker: {}: {:.0f}%, {:.0f} s left", task_,
                                                   100 * share, seconds * (1 - share) / share);
  std::fprintf(stderr, is_terminal_ ? "\r%s\x1b[K" : "%s\n", line.c_str());
}

}  // namespace stoker
