#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "common/os/clock.hpp"

namespace stoker {

// Waking a consumer costs about as much as filling a small batch. So one that outruns such batches
// sleeps through several, but few enough that the workers never run out of posted ones.
class WakePacer {
 public:
  // Batch `number` is not ready. Returns how long to sleep before waiting for it; mostly zero.
  Seconds nap_before(std::uint64_t number, std::size_t posted, Instant now) {
    constexpr Seconds kLongestNap{500e-6};
    constexpr double kFewestBatches = 3;
    const Seconds elapsed = now - std::exchange(last_miss_, now);
    const std::uint64_t earlier = std::exchange(last_missed_number_, number);
    const double batches = static_cast<double>(posted) / 2;
    if (number <= earlier || batches < kFewestBatches) return {};
    const Seconds interval = elapsed / static_cast<double>(number - earlier);
    if (kFewestBatches * interval > kLongestNap) return {};
    return std::min(batches * interval, kLongestNap);
  }

 private:
  Instant last_miss_;
  std::uint64_t last_missed_number_ = 0;
};

}  // namespace stoker
