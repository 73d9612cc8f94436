// Tells whether a file's bytes have changed.
#pragma once

#include <sys/stat.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace stoker {

struct FileStamp {
  std::uint64_t bytes = 0;
  std::int64_t modified_ns = 0;
  std::int64_t changed_ns = 0;  // unlike the time of modification, this can't be set back
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::uint64_t rights = 0;  // a hash of the mode, the owners and the number of links

  bool operator==(const FileStamp&) const = default;
  bool is_of_same_file(const FileStamp& other) const {
    return device == other.device && inode == other.inode;
  }
  void serialize(auto& archive) { archive(bytes, modified_ns, changed_ns, device, inode, rights); }
};

// A file as it was when its stream opened.
struct KnownFile {
  std::string path;
  FileStamp stamp;

  void serialize(auto& archive) { archive(path, stamp); }
};

struct KnownFiles {
  std::uint32_t count = 0;
  std::function<KnownFile(std::uint32_t)> at;
};

// Nothing, with errno set, on failure. `mode` gets the kind of file.
std::optional<FileStamp> stamp_of_open(int descriptor, mode_t* mode = nullptr);
std::optional<FileStamp> stamp_of(const std::string& path);

// Of a file system whose times are finer than seconds.
inline constexpr std::chrono::milliseconds kShortClockTick{25};

// Whether the file had last changed so long before `time`, on the wall clock, that any later change
// must move its stamp.
bool was_at_rest(const FileStamp& stamp, std::chrono::nanoseconds time);

// A write moves the time of change, but so do a chmod, a rename and a new link. The write watch
// knows which it was. Without one, that time may move only together with such a cause.
bool has_same_content(const FileStamp& then, const FileStamp& now, bool was_renamed);

// Has `watch`, an inotify instance that nobody reads, note every write to the files. False if it
// can't: there are too many, or another machine could write them.
bool watch_for_writes(int watch, const KnownFiles& files);
// For a process that reads files of which watch_for_writes was true.
void rely_on_write_watch(int watch);

// The file's path now, which differs if it was renamed within its folder. Throws if it has changed.
std::string present_path(const KnownFile& file);

[[noreturn]] void throw_file_changed(const std::string& path);

}  // namespace stoker
