#pragma once

#include <cstdint>

#include "common/os/clock.hpp"

namespace stoker {

// What distant storage has given a stream. Only the reads that had to wait for it count.
struct DistantUse {
  std::uint64_t reads = 0;
  std::uint64_t bytes = 0;
  Seconds reading{};             // the sum of their latencies
  Seconds latency{};             // of the first few, which met no queue
  std::uint64_t kept_bytes = 0;  // that "cache_dir" gave instead
  bool has_cache = false;
  bool is_read_by_row = false;  // so that another plan would read more at a time

  // Whether reads wait for each other, so that more in flight would not help.
  bool is_saturated() const { return reading > 1.5 * latency * static_cast<double>(reads); }
};

}  // namespace stoker
