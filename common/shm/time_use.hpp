#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "common/os/clock.hpp"

namespace stoker {

enum class Activity : std::uint32_t {
  kStarting,
  kIdle,
  kComputing,  // copying and converting, and whatever else has no name here
  kReading,
  kInflating,
  kDecompressing,  // by any other codec
  kInLibrary,      // H5Dread, its reads aside
};
inline constexpr std::size_t kActivityCount = 7;

enum class Bottleneck : std::uint8_t { kConsumer, kDisk, kCpu };
inline constexpr std::array<std::string_view, 3> kBottleneckNames{"consumer", "disk", "cpu"};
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

  Seconds in(Activity activity) const { return workers.at(static_cast<std::size_t>(activity)); }
  Seconds decoding() const;
  Seconds busy() const { return in(Activity::kReading) + in(Activity::kComputing) + decoding(); }
  double waiting_share() const;
  double samples_per_second() const;

  TimeUse since(const TimeUse& earlier) const;
  TimeUse& operator+=(const TimeUse& later);

  bool waits_for_disk() const;
  Bottleneck bottleneck() const;
};

}  // namespace stoker
