#include "loader_worker/store/stamp.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

#include <filesystem>
#include <fstream>

#include "common/error.hpp"
#include "common/plan/permutation.hpp"
#include "loader_worker/store/mount.hpp"

namespace stoker {
namespace {

namespace fs = std::filesystem;

int write_watch = -1;

// All of a user's programs share them.
std::uint64_t most_watched_files() {
  std::uint64_t watches = 0;
  std::ifstream("/proc/sys/fs/inotify/max_user_watches") >> watches;
  return watches / 8;
}

std::int64_t nanoseconds(const statx_timestamp& time) {
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

// Without the time of access, for which NFS and FUSE would ask their server after every read.
std::optional<FileStamp> stamp_at(int descriptor, const char* path, int flags, mode_t* mode) {
  struct statx status{};
  if (statx(descriptor, path, flags, STATX_BASIC_STATS & ~(STATX_ATIME | STATX_BLOCKS), &status) !=
      0)
    return std::nullopt;
  if (mode != nullptr) *mode = status.stx_mode;
  return FileStamp{status.stx_size,
                   nanoseconds(status.stx_mtime),
                   nanoseconds(status.stx_ctime),
                   makedev(status.stx_dev_major, status.stx_dev_minor),
                   status.stx_ino,
                   derive_key({status.stx_mode, status.stx_uid, status.stx_gid, status.stx_nlink})};
}

std::optional<std::string> renamed_within_folder(const KnownFile& file) {
  std::error_code error;
  const fs::path folder = fs::path(file.path).parent_path();
  const fs::path link_target = fs::read_symlink(file.path, error);
  for (fs::directory_iterator entry(folder / link_target.parent_path(), error), end;
       !error && entry != end; entry.increment(error)) {
    const std::optional<FileStamp> stamp = stamp_of(entry->path());
    if (stamp && stamp->is_of_same_file(file.stamp) && has_same_content(file.stamp, *stamp, true))
      return entry->path();
  }
  return std::nullopt;
}

}  // namespace

std::optional<FileStamp> stamp_of_open(int descriptor, mode_t* mode) {
  return stamp_at(descriptor, "", AT_EMPTY_PATH, mode);
}

std::optional<FileStamp> stamp_of(const std::string& path) {
  return stamp_at(AT_FDCWD, path.c_str(), 0, nullptr);
}

bool was_at_rest(const FileStamp& stamp, std::chrono::nanoseconds time) {
  using namespace std::chrono_literals;
  const std::chrono::nanoseconds changed(stamp.changed_ns);
  const auto tick = changed % 1s == 0s ? 2100ms : kShortClockTick;
  return changed + tick < time;
}

bool has_same_content(const FileStamp& then, const FileStamp& now, bool was_renamed) {
  if (now.bytes != then.bytes || now.modified_ns != then.modified_ns) return false;
  if (now.changed_ns == then.changed_ns) return true;  // FUSE may have renumbered the inode
  if (!now.is_of_same_file(then)) return false;
  if (int noted_bytes = 0; write_watch >= 0 && ioctl(write_watch, FIONREAD, &noted_bytes) == 0)
    return noted_bytes == 0;
  return was_renamed || now.rights != then.rights;
}

bool watch_for_writes(int watch, const KnownFiles& files) {
  if (files.count > most_watched_files()) return false;
  for (std::uint32_t index = 0; index < files.count; ++index) {
    const KnownFile file = files.at(index);
    // A write through a mapping shows only as that is closed.
    if (mount_of(file.path) != Mount::kLocal ||
        inotify_add_watch(watch, file.path.c_str(), IN_MODIFY | IN_CLOSE_WRITE) < 0 ||
        stamp_of(file.path) != file.stamp) {
      return false;
    }
  }
  return true;
}

void rely_on_write_watch(int watch) {
  write_watch = watch;
}

std::string present_path(const KnownFile& file) {
  const std::optional<FileStamp> stamp = stamp_of(file.path);
  if (stamp && has_same_content(file.stamp, *stamp, false)) return file.path;
  if (!stamp || !stamp->is_of_same_file(file.stamp)) {
    if (const auto renamed = renamed_within_folder(file)) return *renamed;
  }
  throw_file_changed(file.path);
}

void throw_file_changed(const std::string& path) {
  throw DataError(fmt::format(
      stamp_of(path)
          ? fmt::runtime("{}: the file has changed since the stream opened. Let its writer finish, "
                         "and start again.")
          : fmt::runtime("{}: the file has changed or gone since the stream opened. Put it back, "
                         "and start again."),
      path));
}

}  // namespace stoker
