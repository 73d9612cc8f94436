#include "loader_worker/store/stamp.hpp"

#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "common/error.hpp"
#include "common/plan/permutation.hpp"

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

std::int64_t nanoseconds(const timespec& time) {
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

bool is_on_local_disk(const std::string& path) {
  constexpr std::uint32_t kZfsMagic = 0x2fc12fc1;
  constexpr std::array<std::uint32_t, 7> kLocal{
      EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,    F2FS_SUPER_MAGIC,
      TMPFS_MAGIC,      kZfsMagic,       OVERLAYFS_SUPER_MAGIC};
  struct statfs system{};
  return statfs(path.c_str(), &system) == 0 &&
         std::ranges::count(kLocal, static_cast<std::uint32_t>(system.f_type)) > 0;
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

FileStamp stamp_in(const struct stat& status) {
  return {static_cast<std::uint64_t>(status.st_size),
          nanoseconds(status.st_mtim),
          nanoseconds(status.st_ctim),
          status.st_dev,
          status.st_ino,
          derive_key({status.st_mode, status.st_uid, status.st_gid, status.st_nlink})};
}

std::optional<FileStamp> stamp_of(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? std::optional(stamp_in(status)) : std::nullopt;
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
    if (!is_on_local_disk(file.path) ||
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
