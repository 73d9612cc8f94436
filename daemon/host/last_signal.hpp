#pragma once

#include <sys/types.h>

#include <array>

#include "common/os/descriptor.hpp"

namespace stoker {

// A signal that the kernel sends to a process group when this object goes, or this process dies.
// Unlike PR_SET_PDEATHSIG it needs nothing of the receivers, so it reaches what they fork too.
class LastSignal {
 public:
  explicit LastSignal(int signal);

  // In place of any earlier one. The group need not exist yet, but its leader must. A later group
  // with the same number is never hit.
  void aim_at_group(pid_t leader) const;

 private:
  std::array<Descriptor, 2> pipe_;
};

}  // namespace stoker
