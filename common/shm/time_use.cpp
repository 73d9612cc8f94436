#include "common/shm/time_use.hpp"

#include <utility>

namespace stoker {

Seconds TimeUse::decoding() const {
  return in(Activity::kInflating) + in(Activity::kDecompressing) + in(Activity::kInLibrary);
}

double TimeUse::waiting_share() const {
  return elapsed > Seconds{} ? std::min(consumer_waiting / elapsed, 1.0) : 0;
}

double TimeUse::transforming_share() const {
  return elapsed > Seconds{} ? std::min(transforming / elapsed, 1.0) : 0;
}

double TimeUse::samples_per_second() const {
  return elapsed > Seconds{} ? static_cast<double>(samples) / elapsed.count() : 0;
}

TimeUse TimeUse::since(const TimeUse& earlier) const {
  TimeUse use{.elapsed = elapsed - earlier.elapsed,
              .consumer_waiting = consumer_waiting - earlier.consumer_waiting,
              .batches = batches - earlier.batches,
              .samples = samples - earlier.samples,
              .python_asleep = python_asleep - earlier.python_asleep,
              .transforming = transforming - earlier.transforming,
              .distant = distant};
  use.distant.reads -= earlier.distant.reads;
  use.distant.bytes -= earlier.distant.bytes;
  use.distant.reading -= earlier.distant.reading;
  use.distant.kept_bytes -= earlier.distant.kept_bytes;
  // A worker's times are read while it writes them, so one look may see a moment twice.
  for (std::size_t index = 0; index < kActivityCount; ++index)
    use.workers[index] = std::max(workers[index] - earlier.workers[index], Seconds{});
  return use;
}

TimeUse& TimeUse::operator+=(const TimeUse& later) {
  elapsed += later.elapsed;
  consumer_waiting += later.consumer_waiting;
  for (std::size_t index = 0; index < kActivityCount; ++index)
    workers[index] += later.workers[index];
  batches += later.batches;
  samples += later.samples;
  python_asleep += later.python_asleep;
  transforming += later.transforming;
  const DistantUse earlier = std::exchange(distant, later.distant);
  distant.reads += earlier.reads;
  distant.bytes += earlier.bytes;
  distant.reading += earlier.reading;
  distant.kept_bytes += earlier.kept_bytes;
  return *this;
}

// Reads overlap computing, so any sizeable wait means that the disk is what can't keep up.
bool TimeUse::waits_for_disk() const {
  return in(Activity::kReading) > 0.25 * busy();
}

Bottleneck TimeUse::bottleneck() const {
  if (is_held_up_by_transform()) return Bottleneck::kPython;
  if (waiting_share() <= 0.1) return Bottleneck::kConsumer;
  if (is_mostly_python()) return Bottleneck::kPython;
  return waits_for_disk() ? Bottleneck::kDisk : Bottleneck::kCpu;
}

}  // namespace stoker
