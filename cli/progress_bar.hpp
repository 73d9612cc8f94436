#pragma once

#include <cstdint>
#include <string>

#include "common/os/clock.hpp"

namespace stoker {

// Shows on standard error how many of some bytes are done: as a bar on a terminal, and elsewhere as
// a line now and then.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { erase(); }

  // Cheap enough to call often. `total` is 0 until it is known.
  void update(std::uint64_t done, std::uint64_t total);
  // Makes way for other output, until the next update.
  void erase();

 private:
  void draw(double fraction, const std::string& figures);

  bool is_terminal_;
  bool is_drawn_ = false;
  Instant start_ = Clock::now();
  Instant shown_ = start_;
  std::uint64_t shown_tenths_ = 0;
};

}  // namespace stoker
