#include "trainer/fit/progress_text.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cmath>

#include "common/text.hpp"
#include "trainer/fit/stop_signals.hpp"

namespace stoker::trainer {

void show_step(ProgressDisplay& display, const JobProgress& progress, Seconds left) {
  const bool is_validating = progress.state == "validating";
  const std::string head = is_validating || progress.state == "training"
                               ? fmt::format("epoch {}/{}  ", progress.epoch, progress.epochs)
                               : progress.state + "  ";
  const std::string loss = progress.loss
                               ? fmt::format("{} {}  ", is_validating ? "val_loss" : "loss",
                                             format_score(*progress.loss))
                               : "";
  display.show(head, static_cast<double>(progress.step) / static_cast<double>(progress.steps),
               fmt::format("step {}/{}  {}{}  {} left", progress.step, progress.steps, loss,
                           format_rate(progress.samples_per_second), format_duration(left)));
}

void print_result(const std::string& text, const std::function<void()>& while_waiting) {
  Outlet(STDOUT_FILENO).deliver(text + "\n", [&] {
    while_waiting();
    return !is_asked_to_stop();
  });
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
