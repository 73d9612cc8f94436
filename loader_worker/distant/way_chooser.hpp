#pragma once

#include <cstdint>
#include <optional>

#include "common/os/clock.hpp"

namespace stoker {

// In order of preference.
enum class Way : std::uint8_t { kPageCache, kDirect, kDirectAndLong };

// How many requests a FUSE file system serves at once, and how long they may be, differs for each
// way of reading, and it won't say. So while reads queue and the worker waits, this tries the later
// ways, and moves on to one that is clearly faster. It makes no system call.
class WayChooser {
 public:
  explicit WayChooser(Way first) : settled_(first) {}

  Way way() const { return trial_.value_or(settled_); }

  struct Landing {
    Way way = Way::kPageCache;
    std::uint64_t bytes = 0;
    Seconds latency{};
    Instant time;
    Seconds awaited{};  // by the worker
    bool has_queued = false;
  };
  // In the order in which they were asked for.
  void note(const Landing& landing, Instant now);

 private:
  struct Window {
    Instant start;
    Instant end;
    std::uint64_t bytes = 0;
    std::uint64_t reads = 0;
    std::uint64_t queued_reads = 0;
    Seconds awaited{};
  };

  void judge(const Window& window);

  Way settled_;
  std::optional<Way> trial_;
  std::optional<Window> window_;
  double settled_rate_ = 0;
  Way last_tried_ = Way::kDirectAndLong;
  Instant next_trial_;
  Seconds pause_{0.5};
};

}  // namespace stoker
