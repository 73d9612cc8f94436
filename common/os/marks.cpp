#include "common/os/marks.hpp"

#include <fcntl.h>

#include <algorithm>
#include <utility>

namespace stoker {
namespace {

struct flock lock_on(short type, std::uint64_t first, std::uint64_t end) {
  return {.l_type = type,
          .l_whence = SEEK_SET,
          .l_start = static_cast<off_t>(first),
          .l_len = static_cast<off_t>(end - first)};
}

}  // namespace

bool set_mark(int descriptor, std::uint64_t mark) {
  const struct flock lock = lock_on(F_RDLCK, mark, mark + 1);
  return fcntl(descriptor, F_OFD_SETLK, &lock) == 0;
}

// The kernel names any one lock in a range, so the rest are sought on both sides of it.
std::vector<std::uint64_t> marks_of_others(int descriptor, std::uint64_t first, std::uint64_t end) {
  std::vector<std::uint64_t> marks;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> ranges{{first, end}};
  while (!ranges.empty()) {
    const auto [from, to] = ranges.back();
    ranges.pop_back();
    struct flock lock = lock_on(F_WRLCK, from, to);
    if (from >= to || fcntl(descriptor, F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK)
      continue;
    const std::uint64_t mark = marks.emplace_back(std::max<std::uint64_t>(lock.l_start, from));
    ranges.emplace_back(from, mark);
    if (lock.l_len > 0) ranges.emplace_back(lock.l_start + lock.l_len, to);
  }
  return marks;
}

}  // namespace stoker
