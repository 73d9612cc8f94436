#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "common/os/process.hpp"

namespace stoker {

// What a worker has used during one silence. It tells long work from the endless loops that libhdf5
// enters on some damaged files. Only time on a core counts, so neither a crowded machine nor a
// stopped process looks like one.
class Exertion {
 public:
  void observe(const std::optional<ProcessUsage>& usage, Seconds elapsed) {
    resting_ += elapsed;
    if (!usage) return;
    if (!latest_) first_bytes_ = usage->private_bytes;
    if (latest_ && usage->user_time > latest_->user_time) {
      // A virtual machine's pause may be booked to whoever was running.
      computing_ += std::min(usage->user_time - latest_->user_time, elapsed);
      resting_ = {};
    }
    most_bytes_ = std::max(most_bytes_, usage->private_bytes);
    latest_ = usage;
  }

  Seconds computing() const { return computing_; }
  Seconds resting() const { return resting_; }  // since it last computed
  ProcessUsage::State state() const { return latest_.value_or(ProcessUsage{}).state; }

  // Nobody knows the size of every step: behind a virtual dataset may lie a chunk of any size. But
  // sound work takes time in proportion to the memory that it fills.
  bool exceeds_any_sound_step(std::uint64_t announced_bytes) const {
    constexpr Seconds kAllowedWithoutData{2};
    constexpr double kSlowestBytesPerSecond = 2e6;  // a tenth of bzip2's pace
    const auto bytes = static_cast<double>(std::max(announced_bytes, most_bytes_));
    return computing_ > kAllowedWithoutData + Seconds(bytes / kSlowestBytesPerSecond);
  }

  // A loop that allocates would earn time faster than it spends it. A container that grows doesn't
  // get this far.
  bool is_devouring_memory() const {
    constexpr std::uint64_t kMostGrowthBytes = 1ULL << 30;
    return most_bytes_ > 3 * first_bytes_ + kMostGrowthBytes;
  }

 private:
  std::optional<ProcessUsage> latest_;
  Seconds computing_{};
  Seconds resting_{};
  std::uint64_t first_bytes_ = 0;
  std::uint64_t most_bytes_ = 0;
};

}  // namespace stoker
