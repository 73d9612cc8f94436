#include "daemon/streams/tuner.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace stoker {
namespace {

constexpr Seconds kShortestWindow{0.5};
constexpr double kCalmWaitingShare = 0.02;
constexpr double kSaturatedShare = 0.7;
// Workers that are kept are at most this busy, which leaves room for bursts.
constexpr double kComfortableShare = 0.6;
constexpr double kLeastGain = 1.05;
constexpr Seconds kFirstBackOff{4};
constexpr std::uint32_t kMostDoublings = 5;
constexpr std::uint32_t kCalmWindowsToShrink = 3;
constexpr std::uint32_t kCalmWindowsToLowerPrefetch = 40;

}  // namespace

Tuning tune_opening(const TimeUse& window, Tuning now, const TuningLimits& limits) {
  if (limits.tunes_workers && !window.are_workers_blocked() &&
      window.busy() > kSaturatedShare * now.workers * window.elapsed) {
    now.workers = std::max(now.workers, std::min(limits.cores, limits.most.workers));
  }
  return now;
}

bool Tuner::is_window_full(const TimeUse& window) const {
  // A trial that failed may have been only noise, so the next is measured for longer.
  const Seconds shortest = kShortestWindow * (1 + std::min(failed_trials_, kMostDoublings));
  if (window.elapsed < shortest) return false;
  // Batches come in bunches, one from each worker, so a rate needs several.
  const bool is_calm = window.waiting_share() <= kCalmWaitingShare;
  return window.batches >= (is_calm ? 1 : 8) || (!is_calm && window.elapsed > 8 * shortest);
}

Tuning Tuner::review(const TimeUse& window, Tuning now, const TuningLimits& limits) {
  time_ += window.elapsed;
  const double busy_workers = window.busy() / window.elapsed;
  const bool is_calm = window.waiting_share() <= kCalmWaitingShare;
  const bool is_saturated = busy_workers > kSaturatedShare * now.workers;
  calm_windows_ = is_calm ? calm_windows_ + 1 : 0;
  busiest_when_calm_ = is_calm ? std::max(busiest_when_calm_, busy_workers) : 0;

  if (!limits.tunes_workers) {
    trial_.reset();
  } else if (trial_) {
    now.workers = judge_trial(window, now.workers);
  } else if (is_calm) {
    now.workers = shrink(busy_workers, now.workers);
  } else if (is_saturated || (has_shrunk_ && now.workers < limits.start.workers)) {
    now.workers = grow(window, now.workers, limits);
  }

  if (limits.tunes_prefetch) {
    if (!is_calm && !is_saturated) now.prefetch *= 2;
    if (is_calm && calm_windows_ % kCalmWindowsToLowerPrefetch == 0) now.prefetch /= 2;
    now.prefetch = std::min(std::max({now.prefetch, 2 * now.workers, limits.start.prefetch}),
                            limits.most.prefetch);
  }
  return now;
}

std::uint32_t Tuner::judge_trial(const TimeUse& window, std::uint32_t workers) {
  if (!std::exchange(trial_->has_settled, true)) return workers;
  const Trial trial = *std::exchange(trial_, std::nullopt);
  if (window.samples_per_second() > kLeastGain * trial.earlier_rate ||
      window.waiting_share() <= kCalmWaitingShare) {
    failed_trials_ = 0;
    return workers;
  }
  next_trial_ = time_ + kFirstBackOff * std::exp2(std::min(failed_trials_++, kMostDoublings));
  return trial.earlier_workers;
}

std::uint32_t Tuner::grow(const TimeUse& window, std::uint32_t workers,
                          const TuningLimits& limits) {
  const std::uint32_t most = std::min(
      limits.most.workers, window.are_workers_blocked() ? limits.most.workers : limits.cores);
  if (workers >= most) return workers;
  if (std::exchange(has_shrunk_, false)) {
    regrets_ = std::min(regrets_ + 1, kMostDoublings);
    if (workers < limits.start.workers) return std::min(limits.start.workers, most);
  }
  // A trial would do harm: on FUSE, a worker that opens a file drops its cached pages.
  const bool is_link_full =
      window.distant.is_saturated() && window.in(Activity::kReading) > 0.5 * window.busy();
  if (time_ < next_trial_ || is_link_full) return workers;
  trial_ = Trial{workers, window.samples_per_second()};
  return std::min(workers + std::max(workers / 2, 1U), most);
}

std::uint32_t Tuner::shrink(double busy_workers, std::uint32_t workers) {
  const std::uint32_t needed_windows = kCalmWindowsToShrink << (2 * regrets_);
  if (calm_windows_ % needed_windows != 0) return workers;
  const double busiest = std::max(std::exchange(busiest_when_calm_, 0), busy_workers);
  const auto enough = static_cast<std::uint32_t>(std::ceil(busiest / kComfortableShare));
  if (std::max(enough, 1U) >= workers) return workers;
  has_shrunk_ = true;
  return std::max(enough, 1U);
}

}  // namespace stoker
