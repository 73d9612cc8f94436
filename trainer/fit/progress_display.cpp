#include "trainer/fit/progress_display.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>

#include "common/text.hpp"

namespace stoker::trainer {
namespace {

constexpr Seconds kPlainLineInterval{10};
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

ProgressDisplay::ProgressDisplay(int descriptor)
    : outlet_(descriptor), is_terminal_(can_redraw(descriptor)) {}

ProgressDisplay::~ProgressDisplay() {
  clear_bar();
}

void ProgressDisplay::say(const std::string& line) {
  clear_bar();
  outlet_.put(printable(line) + "\n");
  last_line_ = Clock::now();
}

void ProgressDisplay::warn(const std::string& warning) {
  clear_bar();
  Outlet(STDERR_FILENO).put(fmt::format("stoker: warning: {}\n", printable(warning)));
}

void ProgressDisplay::show(const JobProgress& progress, Seconds left) {
  if (!outlet_.catch_up()) return;
  const bool is_validating = progress.state == "validating";
  const std::string head = is_validating || progress.state == "training"
                               ? fmt::format("epoch {}/{}  ", progress.epoch, progress.epochs)
                               : progress.state + "  ";
  const std::string loss = progress.loss
                               ? fmt::format("{} {}  ", is_validating ? "val_loss" : "loss",
                                             format_score(*progress.loss))
                               : "";
  const std::string tail =
      fmt::format("{}/{}  {}{}  {} left", progress.step, progress.steps, loss,
                  format_rate(progress.samples_per_second), format_duration(left));
  if (!is_terminal_) {
    if (Clock::now() - last_line_ >= kPlainLineInterval) say(head + "step " + tail);
    return;
  }
  // A line that wraps can't be redrawn.
  const std::size_t room = columns_of(outlet_.descriptor()) - 1;
  const std::size_t used = head.size() + tail.size() + 3;
  std::string bar;
  if (room >= used + kNarrowestBar) {
    const std::size_t width = std::min(kWidestBar, room - used);
    bar = fmt::format("[{:<{}}] ", std::string(width * progress.step / progress.steps, '='), width);
  }
  outlet_.put(fmt::format("\r{}\x1b[K", (head + bar + tail).substr(0, room)));
  bar_shown_ = true;
}

void ProgressDisplay::clear_bar() {
  if (bar_shown_) outlet_.put("\r\x1b[K");
  bar_shown_ = false;
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", format_count(count), noun, count == 1 ? "" : "s");
}

std::string format_duration(Seconds duration) {
  if (duration < Seconds(59.95)) return fmt::format("{:.1f}s", duration.count());
  const long long seconds = std::llround(duration.count());
  if (seconds < 3600) return fmt::format("{}m{:02}s", seconds / 60, seconds % 60);
  return fmt::format("{}h{:02}m", seconds / 3600, seconds / 60 % 60);
}

std::string format_score(double value) {
  const bool ordinary = value == 0 || (std::abs(value) >= 1e-3 && std::abs(value) < 1e5);
  return ordinary ? fmt::format("{:.4f}", value) : fmt::format("{:.3e}", value);
}

std::string format_rate(double samples_per_second) {
  if (samples_per_second < 10) return fmt::format("{:.2f} samples/s", samples_per_second);
  return format_count(static_cast<std::uint64_t>(samples_per_second)) + " samples/s";
}

}  // namespace stoker::trainer
