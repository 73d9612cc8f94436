#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "common/os/clock.hpp"
#include "common/shm/distant_use.hpp"

namespace stoker {

enum class Activity : std::uint32_t {
  kStarting,
  kIdle,
  kComputing,  // copying and converting, and whatever else has no name here
  kReading,
  kInflating,
  kDecompressing,  // by any other codec
  kInLibrary,      // H5Dread, its reads aside
  kPython,         // the user's own
};
inline constexpr std::size_t kActivityCount = 8;

enum class Bottleneck : std::uint8_t { kConsumer, kDisk, kCpu, kPython };
inline constexpr std::array<std::string_view, 4> kBottleneckNames{"consumer", "disk", "cpu",
                                                                  "python"};
inline std::string_view name_of(Bottleneck bottleneck) {
  return kBottleneckNames.at(static_cast<std::size_t>(bottleneck));
}

// Where a stream's time has gone. Workers' times are summed.
struct TimeUse {
  Seconds elapsed{};
  Seconds consumer_waiting{};
  std::array<Seconds, kActivityCount> workers{};
  std::uint64_t batches = 0;
  std::uint64_t samples = 0;
  Seconds python_asleep{};  // the part of kPython in which it wanted no core
  Seconds transforming{};   // in the consumer's "transform"
  DistantUse distant;

  Seconds in(Activity activity) const { return workers.at(static_cast<std::size_t>(activity)); }
  Seconds decoding() const;
  Seconds busy() const {
    return in(Activity::kReading) + in(Activity::kComputing) + decoding() + in(Activity::kPython);
  }
  double waiting_share() const;
  double transforming_share() const;
  double samples_per_second() const;

  TimeUse since(const TimeUse& earlier) const;
  TimeUse& operator+=(const TimeUse& later);

  bool waits_for_disk() const;
  // Then more workers than cores may help.
  bool are_workers_blocked() const { return waits_for_disk() || python_asleep > 0.25 * busy(); }
  bool is_mostly_python() const { return in(Activity::kPython) > 0.5 * busy(); }
  bool is_held_up_by_transform() const {
    return transforming_share() > std::max(waiting_share(), 0.1);
  }
  Bottleneck bottleneck() const;
};

}  // namespace stoker
