#include "loader_worker/distant/way_chooser.hpp"

#include <algorithm>
#include <utility>

namespace stoker {
namespace {

constexpr Seconds kShortestTrial{0.25};
// The page cache serves later epochs, so it is not given up lightly.
constexpr double kLeastSpeedUp = 1.25;

}  // namespace

void WayChooser::note(const Landing& landing, Instant now) {
  if (landing.way != way() || settled_ == Way::kDirectAndLong) return;
  if (!window_) window_ = Window{now, now};
  Window& window = *window_;
  // Those landed while the worker waited for an earlier way's.
  if (landing.time <= window.start) return;
  window.end = std::max(window.end, landing.time);
  window.bytes += landing.bytes;
  ++window.reads;
  window.queued_reads += landing.has_queued ? 1 : 0;
  window.awaited += landing.awaited;
  if (window.end - window.start < std::max(kShortestTrial, landing.latency)) return;
  judge(window);
  window_.reset();
}

void WayChooser::judge(const Window& window) {
  const Seconds elapsed = window.end - window.start;
  const double rate = static_cast<double>(window.bytes) / elapsed.count();
  if (trial_) {
    last_tried_ = *std::exchange(trial_, std::nullopt);
    if (rate > kLeastSpeedUp * settled_rate_) {
      settled_ = last_tried_;
    } else if (last_tried_ == Way::kDirectAndLong) {
      pause_ *= 8;
      next_trial_ = window.end + std::chrono::duration_cast<Clock::duration>(pause_);
    }
    return;
  }
  if (window.end < next_trial_ || 2 * window.awaited < elapsed ||
      2 * window.queued_reads < window.reads)
    return;
  settled_rate_ = rate;
  const bool is_short_due = settled_ == Way::kPageCache && last_tried_ != Way::kDirect;
  trial_ = is_short_due ? Way::kDirect : Way::kDirectAndLong;
}

}  // namespace stoker
