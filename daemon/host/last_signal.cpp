#include "daemon/host/last_signal.hpp"

#include <fcntl.h>

#include "common/error.hpp"

namespace stoker {

// Whichever end of the pipe closes first, the other one signals its owner.
LastSignal::LastSignal(int signal) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("can't start a process");
  pipe_ = {Descriptor(ends[0]), Descriptor(ends[1])};
  for (const int end : ends) {
    if (fcntl(end, F_SETSIG, signal) == 0) fcntl(end, F_SETFL, O_ASYNC);
  }
}

void LastSignal::aim_at_group(pid_t leader) const {
  for (const Descriptor& end : pipe_) fcntl(end.get(), F_SETOWN, -leader);
}

}  // namespace stoker
