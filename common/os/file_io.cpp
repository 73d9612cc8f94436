#include "common/os/file_io.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "common/os/descriptor.hpp"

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

int replace_file(const std::filesystem::path& path, std::string_view content,
                 const std::function<void()>& while_writing) {
  constexpr std::size_t kSyncedBlockBytes = 16 << 20;
  const auto partial = path.parent_path() / ("." + path.filename().string() + ".partial");
  Descriptor file(
      open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666));
  int code = file ? 0 : errno;
  // Block by block, since one sync of a large file on a slow disk would look like a hang.
  for (std::size_t done = 0; code == 0 && done < content.size(); done += kSyncedBlockBytes) {
    if (while_writing) while_writing();
    const std::string_view block = content.substr(done, kSyncedBlockBytes);
    code = write_at(file.get(), done, std::as_bytes(std::span(block)));
    if (code == 0 && done + block.size() < content.size() && fdatasync(file.get()) != 0)
      code = errno;
  }
  if (code == 0 &&
      (fsync(file.get()) != 0 || close(file.release()) != 0 ||
       std::rename(partial.c_str(), path.c_str()) != 0 || !sync_directory(path.parent_path()))) {
    code = errno;
  }
  if (code != 0) unlink(partial.c_str());
  return code;
}

bool sync_directory(const std::filesystem::path& path) {
  const Descriptor directory(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return directory && (fsync(directory.get()) == 0 || errno == EINVAL);  // not every kind can
}

}  // namespace stoker
