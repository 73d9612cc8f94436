#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <string>

#include "common/os/clock.hpp"
#include "common/shm/shared.hpp"
#include "common/shm/time_use.hpp"

namespace stoker {

// What one worker tells the daemon and the consumer. The worker alone writes it, and the daemon
// while there is no worker. Its counters go on from one worker to the next. Nothing in a batch
// depends on it, so every access is relaxed.
struct alignas(kCacheLineBytes) WorkerSlot {
  void switch_to(Activity next, Instant now = Clock::now());
  Seconds time_in(Activity wanted, Instant now) const;

  // Such as "train.h5 at byte 4,096" or "Cats.__getitem__ at sample 7", or "" if the worker has
  // touched no file.
  std::string place() const;

  Shared<std::uint64_t> heartbeats{0};
  Shared<std::uint64_t> progress{0};        // steps that no earlier attempt has made
  Shared<std::uint64_t> repeated_steps{0};  // the others
  Shared<std::uint64_t> step_bytes{0};      // what it reads or decodes before the next heartbeat
  Shared<std::uint64_t> file_offset{0};
  Shared<std::int64_t> sample{-1};  // that Python is making, in the code that `file` names
  Shared<std::uint64_t> python_asleep_ns{0};
  Shared<std::uint64_t> oldest_kept_loop{0};
  Shared<bool> has_timed_a_sample{false};
  Shared<bool> has_resigned{false};  // it wants to be replaced, and nothing is wrong
  Shared<pid_t> admitted{0};  // the daemon's to write: a forked worker does nothing until named
  Shared<Activity> activity{Activity::kStarting};
  Shared<pid_t> pid{0};  // as the worker sees it
  Shared<bool> obeys_membarrier{false};
  Shared<bool> should_retire{false};  // the daemon's to write: exit, between two pieces of work
  Shared<Instant> activity_start{};
  std::array<Shared<std::uint64_t>, kActivityCount> activity_ns{};
  Shared<bool> may_wait_on_network{false};
  struct {  // as in DistantUse
    Shared<std::uint64_t> reads{0};
    Shared<std::uint64_t> bytes{0};
    Shared<std::uint64_t> reading_ns{0};
    Shared<std::uint64_t> latency_ns{0};
    Shared<std::uint64_t> kept_bytes{0};
  } distant;
  SharedText<400> file;
};

}  // namespace stoker
