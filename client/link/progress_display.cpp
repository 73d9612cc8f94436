#include "client/link/progress_display.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>

#include "common/text.hpp"

namespace stoker {
namespace {

using namespace std::chrono_literals;

constexpr auto kFrameTime = 100ms;
constexpr auto kPlainLineInterval = 10s;
constexpr std::size_t kWidestBar = 30;
constexpr std::size_t kNarrowestBar = 8;

bool can_redraw(int descriptor) {
  const char* terminal = std::getenv("TERM");
  return isatty(descriptor) == 1 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

std::size_t columns_of(int terminal) {
  winsize size{};
  return ioctl(terminal, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

// A line in a log can't be taken back, so it waits twice as long.
ProgressDisplay::ProgressDisplay(int descriptor, Seconds quiet)
    : outlet_(descriptor),
      is_terminal_(can_redraw(descriptor)),
      next_(start_ + std::chrono::ceil<Clock::duration>(is_terminal_ ? quiet : 2 * quiet)) {}

ProgressDisplay::~ProgressDisplay() {
  clear_bar();
}

void ProgressDisplay::say(const std::string& line) {
  clear_bar();
  outlet_.put(printable(line) + "\n");
  next_ = Clock::now() + (is_terminal_ ? 0s : kPlainLineInterval);
}

void ProgressDisplay::warn(const std::string& warning) {
  clear_bar();
  Outlet(STDERR_FILENO).put(fmt::format("stoker: warning: {}\n", printable(warning)));
}

void ProgressDisplay::show(const std::string& head, double share, const std::string& tail) {
  if (!is_due() || !outlet_.catch_up()) return;
  if (!is_terminal_) return say(head + tail);
  // A line that wraps can't be redrawn.
  const std::size_t room = columns_of(outlet_.descriptor()) - 1;
  const std::size_t used = head.size() + tail.size() + 3;
  std::string bar;
  if (room >= used + kNarrowestBar) {
    const std::size_t width = std::min(kWidestBar, room - used);
    const auto filled = static_cast<std::size_t>(share * static_cast<double>(width));
    bar = fmt::format("[{:<{}}] ", std::string(filled, '='), width);
  }
  outlet_.put(fmt::format("\r{}\x1b[K", (head + bar + tail).substr(0, room)));
  bar_shown_ = true;
  next_ = Clock::now() + kFrameTime;
}

void ProgressDisplay::show_count(std::string_view task, std::uint64_t done, std::uint64_t total) {
  if (!is_due()) return;
  const std::string head = fmt::format("stoker: {}: ", task);
  const Seconds elapsed = Clock::now() - start_;
  if (done == 0) return show(head, 0, format_duration(elapsed) + " so far");
  const double share = static_cast<double>(done) / static_cast<double>(total);
  show(fmt::format("{}{:.0f}%  ", head, 100 * share), share,
       format_duration(elapsed * (1 / share - 1)) + " left");
}

void ProgressDisplay::clear_bar() {
  if (bar_shown_) outlet_.put("\r\x1b[K");
  bar_shown_ = false;
}

ProgressDisplay display_for_a_wait() {
  return ProgressDisplay(STDERR_FILENO, 1s);
}

}  // namespace stoker
