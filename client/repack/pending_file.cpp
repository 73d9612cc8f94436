#include "client/repack/pending_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <random>

#include "common/error.hpp"
#include "common/os/file_io.hpp"
#include "common/protocol/repack_documents.hpp"

namespace stoker {
namespace {

namespace fs = std::filesystem;

int code_of(int result) {
  return result == 0 ? 0 : errno;
}

constexpr std::string_view kHiddenEnd = ".partial";

// It names the machine, since a file system's locks may not reach the others.
std::string hidden_start() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  return fmt::format(".stoker-{:016x}-", std::hash<std::string_view>()(host.data()));
}

bool try_to_lock(const Descriptor& file) {
  struct flock lock{.l_type = F_WRLCK, .l_len = 1};
  return fcntl(file.get(), F_OFD_SETLK, &lock) == 0;
}

// Those whose writers were killed. One that is empty may be about to be locked.
void remove_abandoned_files(const fs::path& folder) {
  const std::string start = hidden_start();
  std::error_code failure;
  for (fs::directory_iterator entry(folder, failure); entry != fs::directory_iterator();
       entry.increment(failure)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(start) || !name.ends_with(kHiddenEnd)) continue;
    const Descriptor file(open(entry->path().c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC));
    if (file && lseek(file.get(), 0, SEEK_END) > 0 && try_to_lock(file))
      unlink(entry->path().c_str());
  }
}

}  // namespace

PendingFile::PendingFile(fs::path path, bool may_replace)
    : path_(std::move(path)), may_replace_(may_replace) {
  std::error_code failure;
  const fs::file_status status = fs::symlink_status(path_, failure);
  if (!fs::status_known(status)) check(failure.value());
  if (!path_.has_filename() || (fs::exists(path_, failure) && !fs::is_regular_file(path_)))
    throw SpecError(fmt::format("{}: not a regular file. Name a file with -o.", path_.string()));
  if (fs::exists(status) && !may_replace_) refuse_to_replace();

  file_ = Descriptor(open(path_.parent_path().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0666));
  if (file_) return;
  remove_abandoned_files(path_.parent_path());
  const fs::path name = hidden_name();
  file_ = Descriptor(open(name.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666));
  if (!file_) check(errno);
  hidden_ = name;
  try_to_lock(file_);  // where there are no locks, nobody removes it either
}

PendingFile::~PendingFile() {
  if (!hidden_.empty()) unlink(hidden_.c_str());
}

Descriptor PendingFile::share() const {
  Descriptor copy(fcntl(file_.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy) check(errno);
  return copy;
}

std::uint64_t PendingFile::size() const {
  struct stat status{};
  check(code_of(fstat(file_.get(), &status)));
  return status.st_size;
}

void PendingFile::reserve() {
  const int code = code_of(fallocate(file_.get(), 0, 0, static_cast<off_t>(size())));
  if (code == ENOSPC || code == EDQUOT) check(code);
}

void PendingFile::read(std::uint64_t offset, std::span<std::byte> bytes) const {
  check(read_at(file_.get(), offset, bytes));
}

void PendingFile::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  check(write_at(file_.get(), offset, bytes));
}

void PendingFile::write_finally(std::uint64_t offset, std::span<const std::byte> bytes) {
  write(offset, bytes);
  sync_file_range(file_.get(), static_cast<off_t>(offset), std::ssize(bytes),
                  SYNC_FILE_RANGE_WRITE);
}

void PendingFile::sync() {
  check(code_of(fsync(file_.get())));
}

void PendingFile::publish() {
  int code = 0;
  if (may_replace_) {
    if (hidden_.empty()) {  // only renaming replaces a file in one step
      const fs::path name = hidden_name();
      check(link_as(name));
      hidden_ = name;
    }
    code = code_of(std::rename(hidden_.c_str(), path_.c_str()));
  } else if (hidden_.empty()) {
    code = link_as(path_);
  } else {
    // Some file systems have no links, and others can't rename without replacing.
    code = code_of(renameat2(AT_FDCWD, hidden_.c_str(), AT_FDCWD, path_.c_str(), RENAME_NOREPLACE));
    if (code != 0) code = code_of(link(hidden_.c_str(), path_.c_str()));
  }
  if (code == EEXIST) refuse_to_replace();
  check(code);
  // Not every file system can sync a directory.
  fsync(Descriptor(open(path_.parent_path().c_str(), O_DIRECTORY | O_CLOEXEC)).get());
}

void PendingFile::check(int code) const {
  if (code != 0) throw_output_failure(path_, code);
}

void PendingFile::refuse_to_replace() const {
  throw SpecError(
      fmt::format("{}: the file exists. Choose another name, or add --overwrite.", path_.string()));
}

fs::path PendingFile::hidden_name() const {
  return path_.parent_path() /
         fmt::format("{}{:08x}{}", hidden_start(), std::random_device()(), kHiddenEnd);
}

int PendingFile::link_as(const fs::path& name) const {
  const std::string self = fmt::format("/proc/self/fd/{}", file_.get());
  return code_of(linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW));
}

}  // namespace stoker
