#pragma once

#include <cstdint>

#include "common/os/clock.hpp"

namespace stoker {

// A crew's counters, which only grow.
struct Headway {
  std::uint64_t progress = 0;
  std::uint64_t repeated_steps = 0;
  std::uint64_t restarts = 0;
};

// The time that counts towards "give_up_after". Catching up with a lost worker is not progress, or
// work that always hangs at one place would go on for ever. Nor is it a stall, however long it
// takes: only the silence before each loss adds up.
class StallClock {
 public:
  Seconds advance(Seconds elapsed, const Headway& now) {
    stalled_ += elapsed;
    if (now.restarts != earlier_.restarts) lost_ = stalled_;
    if (now.repeated_steps != earlier_.repeated_steps) stalled_ = lost_;
    if (now.progress != earlier_.progress) reset();
    earlier_ = now;
    return stalled_;
  }

  void reset() { stalled_ = lost_ = {}; }
  Seconds stalled() const { return stalled_; }
  Seconds lost() const { return lost_; }

 private:
  Headway earlier_;
  Seconds stalled_{};
  Seconds lost_{};  // the part of it that came before the last restart
};

}  // namespace stoker
