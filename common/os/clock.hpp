#pragma once

#include <algorithm>
#include <chrono>

namespace stoker {

// CLOCK_MONOTONIC, which all processes share.
using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
using Seconds = std::chrono::duration<double>;

// Measures time between regular looks at the clock. A long gap means that this process, and
// probably those it watches, did not run, so it counts as a short one.
class WakingTime {
 public:
  Seconds advance_to(Instant now) {
    constexpr Seconds kLongestGap{0.2};
    const Seconds gap = last_ == Instant{} ? Seconds{} : Seconds(now - last_);
    last_ = now;
    return std::min(gap, kLongestGap);
  }

 private:
  Instant last_;
};

}  // namespace stoker
