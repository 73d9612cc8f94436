#include "trainer/files/atomic_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "common/error.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/file_io.hpp"

namespace stoker::trainer {
namespace {

constexpr std::size_t kSyncedBlockBytes = 16 << 20;

bool write_and_sync(const std::filesystem::path& path, std::string_view content,
                    const std::function<void()>& while_writing) {
  Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666));
  if (!file) return false;
  // Block by block, since one sync of a large model on a slow disk would look like a hang.
  for (std::size_t offset = 0; offset < content.size(); offset += kSyncedBlockBytes) {
    if (offset > 0 && fdatasync(file.get()) != 0) return false;
    if (while_writing) while_writing();
    errno = write_at(file.get(), offset,
                     std::as_bytes(std::span(content.substr(offset, kSyncedBlockBytes))));
    if (errno != 0) return false;
  }
  return fsync(file.get()) == 0 && close(file.release()) == 0;
}

bool sync_directory(const std::filesystem::path& path) {
  const Descriptor directory(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return directory && (fsync(directory.get()) == 0 || errno == EINVAL);  // not every kind can
}

}  // namespace

void write_atomically(const std::filesystem::path& path, std::string_view content,
                      const std::function<void()>& while_writing) {
  const auto partial = path.parent_path() / fmt::format(".{}.partial", path.filename().string());
  if (write_and_sync(partial, content, while_writing) &&
      std::rename(partial.c_str(), path.c_str()) == 0 && sync_directory(path.parent_path())) {
    return;
  }
  const std::string cause = std::strerror(errno);
  unlink(partial.c_str());
  throw Error(fmt::format("cannot write {}: {}. Put that right, and continue with --resume.",
                          path.string(), cause));
}

}  // namespace stoker::trainer
