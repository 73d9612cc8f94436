#pragma once

#include <functional>
#include <string>

namespace stoker {

struct StreamOptions {
  std::string name;  // shown by `status`
  // Runs at least every 50 ms while the stream waits. It may throw to end the wait; next() can then
  // be called again.
  std::function<void()> while_waiting;
  std::string gpu;  // the PCI address of the one that the batches are for, if that is known
  bool runs_python = false;
};

}  // namespace stoker
