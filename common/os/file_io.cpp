#include "common/os/file_io.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace stoker {

int write_at(int file, std::uint64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(file, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return count < 0 ? errno : EIO;
    bytes = bytes.subspan(count);
    offset += count;
  }
  return 0;
}

int read_at(int file, std::uint64_t offset, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pread(file, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return errno;
    if (count == 0) break;
    bytes = bytes.subspan(count);
    offset += count;
  }
  std::ranges::fill(bytes, std::byte{0});
  return 0;
}

}  // namespace stoker
