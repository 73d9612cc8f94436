// How long the user's Python may be silent.
#pragma once

#include <cstdint>
#include <optional>
#include "common/os/clock.hpp"
#include "common/shm/stall_clock.hpp"

namespace stoker {

struct Timeouts {
  std::optional<Seconds> hang;
  Seconds give_up_after{120};
};

// Nothing is known of that code but how long its samples have taken, and a false alarm costs
// loading the dataset again. So the deadlines are longer than a reader's.
class PythonDeadlines {
 public:
  struct Situation {
    bool is_preparing = false;  // importing, loading the dataset, or in worker_init_fn
    bool has_timed_a_sample = false;
    bool is_unrepeatable = false;
    std::uint32_t hangs = 0;  // of this work
  };

  explicit PythonDeadlines(Timeouts timeouts) : timeouts_(timeouts) {}

  void age(Seconds elapsed);
  // A silence has ended well.
  void learn(Seconds silence, bool was_preparing);

  // After which the worker is replaced. None if it is left alone until the stream gives up.
  std::optional<Seconds> deadline(const Situation& situation, const StallClock& stall) const;
  bool is_time_to_give_up(const StallClock& stall) const;

 private:
  Timeouts timeouts_;
  Seconds slowest_sample_{};
  Seconds slowest_preparation_{};
};

}  // namespace stoker
