// What the trainer says of its progress.
#pragma once

#include <functional>
#include <string>

#include "client/link/progress_display.hpp"
#include "common/protocol/job_progress.hpp"

namespace stoker::trainer {

void show_step(ProgressDisplay& display, const JobProgress& progress, Seconds left);

// On standard output. It waits for its reader, unless the process is asked to stop.
void print_result(const std::string& text, const std::function<void()>& while_waiting);

std::string format_score(double value);
std::string format_rate(double samples_per_second);

}  // namespace stoker::trainer
