#pragma once

#include <csignal>
#include <initializer_list>

namespace stoker {

// For daemons and workers. They may print from outside the terminal's foreground, and Slurm sends
// its warning of a job's end to every process of the job.
inline void ignore_signals_for_the_consumer() {
  for (const int number : {SIGTTOU, SIGUSR1, SIGUSR2}) std::signal(number, SIG_IGN);
}

}  // namespace stoker
