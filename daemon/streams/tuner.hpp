#pragma once

#include <cstdint>
#include <optional>

#include "common/shm/time_use.hpp"

namespace stoker {

struct Tuning {
  std::uint32_t workers = 1;
  std::uint32_t prefetch = 0;

  bool operator==(const Tuning&) const = default;
};

struct TuningLimits {
  Tuning start;
  Tuning most;
  std::uint32_t cores = 1;  // more workers than this help only where they are blocked
  bool tunes_workers = true;
  bool tunes_prefetch = true;
};

// Before the first batch the consumer can only wait, so work that keeps the workers computing gets
// every core at once.
Tuning tune_opening(const TimeUse& window, Tuning now, const TuningLimits& limits);

// Finds how many workers a stream needs, and how far they should read ahead. It looks at the stream
// window by window, and makes no system call.
//
//   the consumer   the workers   then
//   waits          are busy      try half as many again; keep them if the rate grows, else back off
//   waits          are idle      double the prefetch
//   doesn't wait   are idle      after some windows, keep just enough; later, lower the prefetch
class Tuner {
 public:
  // Whether the time since the last window says enough.
  bool is_window_full(const TimeUse& window) const;
  Tuning review(const TimeUse& window, Tuning now, const TuningLimits& limits);

 private:
  struct Trial {
    std::uint32_t earlier_workers = 0;
    double earlier_rate = 0;
    bool has_settled = false;
  };

  std::uint32_t judge_trial(const TimeUse& window, std::uint32_t workers);
  std::uint32_t grow(const TimeUse& window, std::uint32_t workers, const TuningLimits& limits);
  std::uint32_t shrink(double busy_workers, std::uint32_t workers);

  std::optional<Trial> trial_;
  Seconds time_{};
  Seconds next_trial_{};
  std::uint32_t failed_trials_ = 0;  // in a row
  std::uint32_t calm_windows_ = 0;
  double busiest_when_calm_ = 0;
  // Shrinking that had to be undone, as when pools load in bursts, makes the next wait longer.
  bool has_shrunk_ = false;
  std::uint32_t regrets_ = 0;
};

}  // namespace stoker
