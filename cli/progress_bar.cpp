#include "cli/progress_bar.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "common/text.hpp"

namespace stoker {
namespace {

constexpr Seconds kFrameTime{0.1};
constexpr Seconds kLongestSilence{30};  // in a log

bool can_redraw() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 &&
         (terminal == nullptr || terminal != std::string_view("dumb"));
}

std::string format_duration(double seconds) {
  if (seconds < 100) return fmt::format("{:.0f} s", seconds);
  if (seconds < 6000) return fmt::format("{:.0f} min", seconds / 60);
  return fmt::format("{:.1f} h", seconds / 3600);
}

std::string figures_of(std::uint64_t done, std::uint64_t total, Seconds elapsed) {
  if (total == 0) return "reading the file's contents, " + format_duration(elapsed.count());
  const double fraction = static_cast<double>(done) / static_cast<double>(total);
  const double rate = static_cast<double>(done) / elapsed.count();
  std::string figures =
      fmt::format("{:3}% of {}, {}/s", static_cast<int>(100 * fraction), format_bytes(total),
                  format_bytes(static_cast<std::uint64_t>(rate)));
  if (done > 0 && done < total)
    figures += fmt::format(", {} left", format_duration(elapsed.count() * (1 / fraction - 1)));
  return figures;
}

// Nothing is lost if nobody listens.
void show(const std::string& text) {
  std::fputs(text.c_str(), stderr);
}

}  // namespace

ProgressBar::ProgressBar() : is_terminal_(can_redraw()) {}

void ProgressBar::update(std::uint64_t done, std::uint64_t total) {
  const Instant now = Clock::now();
  const double fraction = total > 0 ? static_cast<double>(done) / static_cast<double>(total) : 0;
  const auto tenths = static_cast<std::uint64_t>(10 * fraction);
  const bool is_due = now - shown_ >= (is_terminal_ ? kFrameTime : kLongestSilence);
  if (!is_due && tenths <= shown_tenths_) return;
  shown_ = now;
  shown_tenths_ = tenths;
  const std::string figures = figures_of(done, total, now - start_);
  if (is_terminal_) {
    draw(fraction, figures);
  } else {
    show(figures + "\n");
  }
}

void ProgressBar::erase() {
  if (is_drawn_) show("\r\x1b[K");
  is_drawn_ = false;
}

void ProgressBar::draw(double fraction, const std::string& figures) {
  constexpr std::size_t kBarColumns = 30;
  const auto filled = static_cast<std::size_t>(fraction * kBarColumns);
  std::string line = fmt::format("[{:{}}] {}", std::string(filled, '='), kBarColumns, figures);
  // A line that wraps can't be drawn over.
  winsize window{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 &&
      line.size() >= window.ws_col) {
    line = figures.substr(0, window.ws_col - 1);
  }
  show(fmt::format("\r{}\x1b[K", line));
  is_drawn_ = true;
}

}  // namespace stoker
