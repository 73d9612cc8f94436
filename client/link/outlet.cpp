#include "client/link/outlet.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>

#include "common/error.hpp"

namespace stoker {
namespace {

constexpr std::size_t kLongestBacklogBytes = 1 << 20;
constexpr int kPartingPatienceMs = 1000;
constexpr int kDeliverySliceMs = 100;

}  // namespace

Outlet::~Outlet() {
  while (!catch_up() && await_room(kPartingPatienceMs)) continue;
}

void Outlet::put(std::string_view text) {
  if (backlog_.size() < kLongestBacklogBytes) backlog_ += text;
  catch_up();
}

bool Outlet::catch_up() {
  // Not O_NONBLOCK, which would change the descriptor for the shell too. A pipe that polls as
  // writable takes PIPE_BUF bytes at once.
  while (!backlog_.empty() && await_room(0)) {
    const ssize_t written =
        write(descriptor_, backlog_.data(), std::min<std::size_t>(backlog_.size(), PIPE_BUF));
    if (written > 0) {
      backlog_.erase(0, static_cast<std::size_t>(written));
    } else if (written < 0 && (errno == EINTR || errno == EAGAIN)) {
      break;
    } else {
      failure_ = written < 0 ? errno : EIO;
      backlog_.clear();
    }
  }
  return backlog_.empty();
}

void Outlet::deliver(std::string_view text, const std::function<bool()>& goes_on) {
  failure_ = 0;
  backlog_ += text;
  while (!catch_up() && goes_on()) await_room(kDeliverySliceMs);
  if (failure_ == 0 || !goes_on()) return;
  throw Error(fmt::format("cannot print the report: {}. Send standard output elsewhere.",
                          std::strerror(failure_)));
}

bool Outlet::await_room(int milliseconds) const {
  pollfd watched{descriptor_, POLLOUT, 0};
  return poll(&watched, 1, milliseconds) > 0;
}

void reserve_standard_descriptors() {
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // The lowest free number is the one that is given out.
    if (fcntl(descriptor, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0) {
      throw_errno("cannot open /dev/null");
    }
  }
}

}  // namespace stoker
