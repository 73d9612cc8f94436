#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <clocale>
#include <cstdlib>
#include <memory>

#include "cli/commands.hpp"
#include "cli/daemons.hpp"
#include "cli/top_view.hpp"
#include "common/error.hpp"

#define NCURSES_NOMACROS  // move(), erase() and clear() are also C++'s
#include <curses.h>

namespace stoker {
namespace {

constexpr int kRefreshMilliseconds = 1000;
constexpr Seconds kTopPatience{1};

class Terminal {
 public:
  Terminal() {
    if (isatty(STDIN_FILENO) == 0 || isatty(STDOUT_FILENO) == 0) {
      throw SpecError(R"(top needs a terminal. Use "stoker status" in a pipe or a script.)");
    }
    std::setlocale(LC_CTYPE, "");
    use_env(false);  // a COLUMNS from the shell would outlast a resize
    use_tioctl(true);
    // The wheel's ncurses would look only where it was built. An empty entry stands for that.
    setenv("TERMINFO_DIRS", ":/etc/terminfo:/lib/terminfo:/usr/share/terminfo", 0);
    // A remote machine often lacks the entry of a newer terminal, most of which act as an xterm.
    screen_ = newterm(nullptr, stdout, stdin);
    if (screen_ == nullptr) screen_ = newterm("xterm", stdout, stdin);
    if (screen_ == nullptr)
      throw Error(R"(this terminal is unknown. Set TERM, or use "stoker status".)");
    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, true);
    wtimeout(stdscr, kRefreshMilliseconds);
    const char* no_color = std::getenv("NO_COLOR");
    has_colors_ = (no_color == nullptr || *no_color == '\0') && has_colors() &&
                  start_color() == OK && use_default_colors() == OK;
    if (!has_colors_) return;
    init_pair(static_cast<short>(Tone::kGood), COLOR_GREEN, -1);
    init_pair(static_cast<short>(Tone::kWarning), COLOR_YELLOW, -1);
    init_pair(static_cast<short>(Tone::kBad), COLOR_RED, -1);
  }
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal() {
    endwin();
    delscreen(screen_);
  }

  void draw(int row, const ViewLine& line) const {
    wmove(stdscr, row, 0);
    for (const Span& span : line) {
      wattrset(stdscr, static_cast<int>(attributes_of(span.tone)));
      waddstr(stdscr, span.text.c_str());
    }
    // Whatever ran over the edge.
    if (wmove(stdscr, row + 1, 0) == OK) wclrtobot(stdscr);
  }

 private:
  attr_t attributes_of(Tone tone) const {
    if (tone == Tone::kPlain) return A_NORMAL;
    if (tone == Tone::kHeading) return A_REVERSE;
    if (tone == Tone::kFaint) return A_DIM;
    return has_colors_ ? COLOR_PAIR(static_cast<int>(tone)) : A_NORMAL;
  }

  SCREEN* screen_ = nullptr;
  bool has_colors_ = false;
};

// The view outlasts a daemon that restarts.
Overview status_or_failure(const std::string& socket) {
  try {
    return gather_status(socket, kTopPatience);
  } catch (const Error& error) {
    return {.daemons = {{.socket = socket, .error = error.what()}}};
  }
}

int scroll_for(int key, int page) {
  if (key == KEY_DOWN || key == 'j') return 1;
  if (key == KEY_UP || key == 'k') return -1;
  if (key == KEY_NPAGE || key == ' ') return page;
  return key == KEY_PPAGE ? -page : 0;
}

}  // namespace

void run_top(const std::string& socket) {
  const Terminal terminal;
  for (int first = 0, key = 0; key != 'q' && isatty(STDIN_FILENO) != 0; key = wgetch(stdscr)) {
    const Overview overview = status_or_failure(socket);
    const std::vector<ViewLine> lines = top_view(overview, COLS);
    const int count = static_cast<int>(lines.size());
    const int page = std::max(LINES - 2, 1);
    first = std::clamp(first + scroll_for(key, page), 0, std::max(count - page, 0));

    werase(stdscr);
    terminal.draw(
        0, {{fmt::format("stoker top   jobs: {}   streams: {}   daemons: {}   ",
                         overview.jobs.size(), overview.streams.size(), overview.daemons.size())},
            {count > page ? "arrows scroll, q quits" : "q quits", Tone::kFaint}});
    for (int row = 0; row < page && first + row < count; ++row)
      terminal.draw(row + 2, lines[first + row]);
    wrefresh(stdscr);
  }
}

}  // namespace stoker
