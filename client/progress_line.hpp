#pragma once

#include <cstdint>
#include <string>

#include "common/os/clock.hpp"

namespace stoker {

// Tells on standard error of a wait that has grown long: on a terminal in one line that is redrawn
// and then erased, and elsewhere in a line now and then.
class ProgressLine {
 public:
  explicit ProgressLine(std::string task);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  // Cheap enough to call often. Until something is done, it shows the time so far.
  void update(std::uint64_t done, std::uint64_t total);

 private:
  std::string task_;
  bool is_terminal_;
  bool is_shown_ = false;
  Instant start_ = Clock::now();
  Instant next_;
};

}  // namespace stoker
