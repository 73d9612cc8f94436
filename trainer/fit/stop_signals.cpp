#include "trainer/fit/stop_signals.hpp"

#include <array>
#include <atomic>
#include <csignal>
#include <utility>

namespace stoker::trainer {
namespace {

constexpr std::array<std::pair<int, const char*>, 5> kStopSignals{{{SIGTERM, "SIGTERM"},
                                                                   {SIGINT, "SIGINT"},
                                                                   {SIGHUP, "SIGHUP"},
                                                                   {SIGUSR1, "SIGUSR1"},
                                                                   {SIGUSR2, "SIGUSR2"}}};

// Any of the process's threads may run the handler.
std::atomic<int> caught_signal = 0;
static_assert(std::atomic<int>::is_always_lock_free);
bool stops_by_itself = true;

}  // namespace

void ask_to_stop(int signal) {
  int none = 0;
  caught_signal.compare_exchange_strong(none, signal);
}

void leave_stopping_to_another() {
  stops_by_itself = false;
}

int caught_stop_signal() {
  return caught_signal;
}

void catch_stop_signals() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t caught;
  sigemptyset(&caught);
  for (const auto& [signal, name] : kStopSignals) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if ((signal == SIGINT || signal == SIGHUP) && action.sa_handler == SIG_IGN) continue;
    // Without SA_RESTART, so that a write to a stalled terminal returns.
    action = {};
    action.sa_handler = ask_to_stop;
    if (signal == SIGINT) action.sa_flags = static_cast<int>(SA_RESETHAND);
    sigaction(signal, &action, nullptr);
    sigaddset(&caught, signal);
  }
  // A parent may block them, so that none comes before this point.
  pthread_sigmask(SIG_UNBLOCK, &caught, nullptr);
}

bool is_asked_to_stop() {
  return stops_by_itself && caught_signal != 0;
}

std::string stop_signal_name() {
  for (const auto& [signal, name] : kStopSignals) {
    if (signal == caught_signal) return name;
  }
  return "a signal";
}

void throw_if_asked_to_stop() {
  if (is_asked_to_stop()) throw Interrupted();
}

void die_of_signal(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void die_of_terminal_signal() {
  if (caught_signal == SIGINT || caught_signal == SIGHUP) die_of_signal(caught_signal);
}

}  // namespace stoker::trainer
