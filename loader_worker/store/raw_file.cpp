#include "loader_worker/store/raw_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "common/error.hpp"
#include "common/plan/permutation.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

// 0 before Linux 6.1. Spelled out, since a build on older headers may run on a newer kernel.
std::uint32_t direct_alignment_of(int file) {
  constexpr unsigned kAlignmentMask = 0x2000;    // STATX_DIOALIGN
  constexpr std::size_t kAlignmentPlace = 0x9c;  // of stx_dio_offset_align
  struct statx status{};
  std::uint32_t bytes = 0;
  if (statx(file, "", AT_EMPTY_PATH, kAlignmentMask, &status) == 0 &&
      (status.stx_mask & kAlignmentMask) != 0) {
    std::memcpy(&bytes, reinterpret_cast<const char*>(&status) + kAlignmentPlace, sizeof bytes);
  }
  return bytes;
}

}  // namespace

RawFile::RawFile(std::string path) : path_(std::move(path)) {
  // Non-blocking, or a named pipe would hang here.
  constexpr int kFlags = O_RDONLY | O_CLOEXEC | O_NONBLOCK;
  descriptor_ = Descriptor(open(path_.c_str(), kFlags | O_NOFOLLOW));
  is_named_by_link_ = !descriptor_ && errno == ELOOP;
  if (is_named_by_link_) descriptor_ = Descriptor(open(path_.c_str(), kFlags));
  mode_t mode = 0;
  const auto found = descriptor_ ? stamp_of_open(descriptor_.get(), &mode) : std::nullopt;
  if (!found) {
    const int code = errno;
    throw DataError(fmt::format("{}: {}. {}", path_, std::strerror(code),
                                code == EACCES   ? "Give this user the right to read it."
                                : code == EMFILE ? "Raise the limit with ulimit -n."
                                                 : "Check the path."));
  }
  if (S_ISDIR(mode)) {
    throw DataError(fmt::format(
        R"({0}: this is a directory. Name its files, as in "{0}/*.h5" or "{0}/*.nc".)", path_));
  }
  if (!S_ISREG(mode)) {
    throw DataError(fmt::format("{}: not a regular file. Save the data to one.", path_));
  }
  fcntl(descriptor_.get(), F_SETFL, 0);
  stamp_ = *found;
  bytes_ = stamp_.bytes;
  real_path_ = real_path();
  identity_ = derive_key({stamp_.device, stamp_.inode});
}

FileStamp RawFile::stamp() const {
  const std::scoped_lock lock(stamp_mutex_);
  return stamp_;
}

int RawFile::direct_descriptor() {
  std::call_once(opening_direct_, [&] {
    // Through the descriptor, since the path may lead to another file by now.
    const std::string same_file = fmt::format("/proc/self/fd/{}", descriptor_.get());
    direct_ = Descriptor(open(same_file.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT));
    if (const std::uint32_t bytes = direct_alignment_of(direct_.get()); bytes > 0)
      sector_bytes_ = std::min<std::uint64_t>(bytes, kDirectAlignment);
  });
  return refuses_direct_reads_ ? -1 : direct_.get();
}

void RawFile::read(std::uint64_t offset, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        pread(descriptor_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) throw_read_failure(offset, count == 0 ? 0 : errno);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

bool RawFile::read_directly(std::uint64_t offset, std::span<std::byte> room) {
  const int direct = direct_descriptor();
  if (direct < 0) return false;
  const ssize_t count = pread(direct, room.data(), room.size(), static_cast<off_t>(offset));
  if (count < 0 && errno == EINVAL) give_up_direct_reads();
  return count >= 0 && offset + count >= std::min(offset + room.size(), bytes_);
}

void RawFile::throw_read_failure(std::uint64_t offset, int code) {
  require_unchanged();
  if (code == 0) {
    throw DataError(
        fmt::format("{}: the file ends before byte {}, so it is truncated. Copy it again.", path_,
                    format_count(offset + 1)));
  }
  throw DataError(fmt::format("{}: can't read byte {}: {}. Check the disk.", path_,
                              format_count(offset), std::strerror(code)));
}

std::string RawFile::real_path() const {
  std::error_code unknown;
  return std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", descriptor_.get()), unknown);
}

void RawFile::require_unchanged() {
  if (stamp_of_open(descriptor_.get()) == stamp()) return;
  // Once more, or this thread might set the stamp back behind another's.
  const std::scoped_lock lock(stamp_mutex_);
  const std::optional<FileStamp> now = stamp_of_open(descriptor_.get());
  std::string path = real_path();
  if (!now || !has_same_content(stamp_, *now, path != real_path_)) throw_file_changed(path_);
  // A cause explains one change only.
  stamp_ = *now;
  real_path_ = std::move(path);
}

// The lock is not kept: a killed worker that is stuck in the kernel would hold it for ever.
bool RawFile::is_locked_by_writer() const {
  if (flock(descriptor_.get(), LOCK_SH | LOCK_NB) != 0) return errno == EWOULDBLOCK;
  flock(descriptor_.get(), LOCK_UN);
  return false;
}

std::unique_ptr<RawFile> reopen(const KnownFile& file) {
  auto opened = std::make_unique<RawFile>(present_path(file));
  if (!has_same_content(file.stamp, opened->stamp(), opened->path() != file.path))
    throw_file_changed(file.path);
  posix_fadvise(opened->descriptor(), 0, 0, POSIX_FADV_RANDOM);  // we do our own reading ahead
  return opened;
}

}  // namespace stoker
