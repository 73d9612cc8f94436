#include "loader_worker/store/data_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "common/arithmetic.hpp"
#include "common/plan/permutation.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kBytesBetweenHeartbeats = 1 * kMiB;

}  // namespace

DataFile::DataFile(std::string path, Pulse& pulse) : path_(std::move(path)), pulse_(&pulse) {
  pulse.set_place(path_, 0);
  pulse.step();
  // Non-blocking, or a named pipe would hang here.
  descriptor_ = Descriptor(
      pulse.while_reading([&] { return open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); }));
  struct stat status{};
  if (!descriptor_ || fstat(descriptor_.get(), &status) != 0) {
    const int code = errno;
    throw DataError(fmt::format("{}: {}. {}", path_, std::strerror(code),
                                code == EACCES   ? "Give this user the right to read it."
                                : code == EMFILE ? "Raise the limit with ulimit -n."
                                                 : "Check the path."));
  }
  if (S_ISDIR(status.st_mode)) {
    throw DataError(
        fmt::format(R"({0}: this is a directory. Name its files, as in "{0}/*.h5".)", path_));
  }
  if (!S_ISREG(status.st_mode)) {
    throw DataError(fmt::format("{}: not a regular file. Save the data to one.", path_));
  }
  fcntl(descriptor_.get(), F_SETFL, 0);
  stamp_ = stamp_in(status);
  real_path_ = real_path();
  identity_ = derive_key({status.st_dev, status.st_ino});
}

int DataFile::direct_descriptor() {
  if (!direct_) {
    // Through the descriptor, since the path may lead to another file by now.
    const std::string same_file = fmt::format("/proc/self/fd/{}", descriptor_.get());
    direct_ = Descriptor(open(same_file.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT));
#ifdef STATX_DIOALIGN  // since Linux 6.1
    struct statx status{};
    if (statx(direct_->get(), "", AT_EMPTY_PATH, STATX_DIOALIGN, &status) == 0 &&
        (status.stx_mask & STATX_DIOALIGN) != 0 && status.stx_dio_offset_align > 0) {
      sector_bytes_ = std::min<std::uint64_t>(status.stx_dio_offset_align, kDirectAlignment);
    }
#endif
  }
  return direct_->get();
}

void DataFile::read(std::uint64_t offset, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const auto part = bytes.first(std::min<std::size_t>(bytes.size(), kBytesBetweenHeartbeats));
    pulse_->set_place(path_, offset);
    pulse_->step(part.size());
    ssize_t count = std::ssize(part);
    if (!pulse_->should_bypass_page_cache() || !read_directly(offset, part)) {
      count = pulse_->while_reading([&] {
        return pread(descriptor_.get(), part.data(), part.size(), static_cast<off_t>(offset));
      });
    }
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) throw_read_failure(offset, count == 0 ? 0 : errno);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

std::string DataFile::read_up_to(std::uint64_t offset, std::uint64_t count) {
  std::string bytes(std::min(count, stamp_.bytes - std::min(offset, stamp_.bytes)), '\0');
  read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

bool DataFile::read_directly(std::uint64_t offset, std::span<std::byte> bytes) {
  if (direct_descriptor() < 0) return false;
  static AlignedBuffer bounce;
  const std::uint64_t lead = offset % kDirectAlignment;
  const auto pages = bounce.reserve(round_up(lead + bytes.size(), kDirectAlignment));
  const ssize_t count = pulse_->while_reading([&] {
    return pread(direct_->get(), pages.data(), pages.size(), static_cast<off_t>(offset - lead));
  });
  if (count < 0 && errno == EINVAL) give_up_direct_reads();
  if (count < static_cast<ssize_t>(lead + bytes.size())) return false;
  std::memcpy(bytes.data(), pages.data() + lead, bytes.size());
  return true;
}

void DataFile::throw_read_failure(std::uint64_t offset, int code) {
  require_unchanged();
  if (code == 0) {
    throw DataError(
        fmt::format("{}: the file ends before byte {}, so it is truncated. Copy it again.", path_,
                    format_count(offset + 1)));
  }
  throw DataError(fmt::format("{}: can't read byte {}: {}. Check the disk.", path_,
                              format_count(offset), std::strerror(code)));
}

std::optional<bool> DataFile::is_cached(std::uint64_t offset) {
  if (!tells_what_is_cached_) return std::nullopt;
  std::byte byte{};
  const iovec target{&byte, 1};
  if (preadv2(descriptor_.get(), &target, 1, static_cast<off_t>(offset), RWF_NOWAIT) == 1)
    return true;
  if (errno != EOPNOTSUPP && errno != ENOSYS && errno != EINVAL) return false;
  tells_what_is_cached_ = false;
  return std::nullopt;
}

const std::byte* DataFile::map() {
  if (mapping_) return mapping_.get();
  const std::size_t size = stamp_.bytes;
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor_.get(), 0);
  if (address == MAP_FAILED) return nullptr;
  madvise(address, size, MADV_RANDOM);  // a page that was evicted must not bring in megabytes
  mapping_ = {static_cast<const std::byte*>(address),
              [address, size](const std::byte*) { munmap(address, size); }};
  return mapping_.get();
}

std::string DataFile::real_path() const {
  std::error_code unknown;
  return std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", descriptor_.get()), unknown);
}

void DataFile::require_unchanged() {
  struct stat status{};
  if (fstat(descriptor_.get(), &status) != 0) throw_file_changed(path_);
  const FileStamp now = stamp_in(status);
  if (now == stamp_) return;
  std::string path = real_path();
  if (!has_same_content(stamp_, now, path != real_path_)) throw_file_changed(path_);
  // A cause explains one change only.
  stamp_ = now;
  real_path_ = std::move(path);
}

// The lock is not kept: a killed worker that is stuck in the kernel would hold it for ever.
bool DataFile::is_locked_by_writer() const {
  if (flock(descriptor_.get(), LOCK_SH | LOCK_NB) != 0) return errno == EWOULDBLOCK;
  flock(descriptor_.get(), LOCK_UN);
  return false;
}

}  // namespace stoker
