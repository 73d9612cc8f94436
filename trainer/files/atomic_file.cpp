#include "trainer/files/atomic_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "common/error.hpp"
#include "common/os/descriptor.hpp"

namespace stoker::trainer {
namespace {

bool write_and_sync(const std::filesystem::path& path, std::string_view content) {
  Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666));
  if (!file) return false;
  while (!content.empty()) {
    const ssize_t written = write(file.get(), content.data(), content.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) content.remove_prefix(static_cast<std::size_t>(written));
  }
  return fsync(file.get()) == 0 && close(file.release()) == 0;
}

bool sync_directory(const std::filesystem::path& path) {
  const Descriptor directory(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return directory && (fsync(directory.get()) == 0 || errno == EINVAL);  // not every kind can
}

}  // namespace

void write_atomically(const std::filesystem::path& path, std::string_view content) {
  const auto partial = path.parent_path() / fmt::format(".{}.partial", path.filename().string());
  if (write_and_sync(partial, content) && std::rename(partial.c_str(), path.c_str()) == 0 &&
      sync_directory(path.parent_path())) {
    return;
  }
  const std::string cause = std::strerror(errno);
  unlink(partial.c_str());
  throw Error(fmt::format("cannot write {}: {}. Put that right, and continue with --resume.",
                          path.string(), cause));
}

}  // namespace stoker::trainer
