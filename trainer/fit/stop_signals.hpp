// SIGTERM, SIGINT, SIGHUP, and SIGUSR1 and SIGUSR2, by which schedulers warn, ask the trainer to
// stop. The handler only notes the signal; the main thread looks between steps and while it waits.
#pragma once

#include <exception>
#include <string>

namespace stoker::trainer {

// Also keeps a closed pipe and a file size limit from killing the process. SIGINT and SIGHUP stay
// ignored if they were, as under nohup. A second SIGINT ends the process at once.
void catch_stop_signals();

// As if that signal had come.
void ask_to_stop(int signal);
// For a rank that stops when rank 0 does: from now on a signal is only noted.
void leave_stopping_to_another();
int caught_stop_signal();  // or 0

bool is_asked_to_stop();
std::string stop_signal_name();  // "SIGTERM"

// Leaves a wait or a pass. It is no failure, so it is no Error.
class Interrupted : public std::exception {
 public:
  const char* what() const noexcept override { return "interrupted"; }
};

void throw_if_asked_to_stop();

// So that a shell's loop or script ends too.
void die_of_signal(int signal);
// Of the one that was caught, if that is SIGINT or SIGHUP.
void die_of_terminal_signal();

}  // namespace stoker::trainer
