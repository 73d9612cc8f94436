#include "loader_worker/survey/disk_cache.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <libdeflate.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>
#include <tuple>
#include <vector>

#include "common/arithmetic.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/file_io.hpp"
#include "common/plan/permutation.hpp"

namespace stoker {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kCacheFormat = 1;
constexpr std::uint64_t kMostCacheBytes = 1 * kGiB;
constexpr std::uint64_t kLeastCountedBytes = 256 * kKiB;  // which bounds the number of entries
constexpr std::uint64_t kCacheSliceBytes = 1 * kMiB;
// Nothing without this in its name is ever deleted, wherever the variable points.
constexpr std::string_view kEntryMark = ".stoker-cache";

struct EntryHeader {
  std::array<char, 8> magic{'s', 't', 'o', 'k', 'e', 'r', '\r', '\n'};
  std::uint64_t format = kCacheFormat;
  std::uint64_t key_bytes = 0;
  std::uint64_t value_bytes = 0;

  bool operator==(const EntryHeader&) const = default;
  std::uint64_t file_bytes() const {
    return sizeof(EntryHeader) + key_bytes + value_bytes + sizeof(std::uint32_t);
  }
};

// Goes through an entry's file, with a running checksum. A failure lasts.
class EntryFile {
 public:
  EntryFile(int file, const fs::path& path, Pulse& pulse) : file_(file), pulse_(pulse) {
    pulse.set_place(path.native(), 0);
  }

  bool is_sound() const { return is_sound_; }
  std::uint32_t checksum() const { return checksum_; }

  // Through private memory, since the target may be shared.
  void read(std::span<std::byte> bytes) {
    std::vector<std::byte> slice;
    for (; is_sound_ && !bytes.empty(); bytes = bytes.subspan(slice.size())) {
      slice.resize(std::min(bytes.size(), kCacheSliceBytes));
      pass(slice, pulse_.while_reading([&] { return read_at(file_, offset_, slice); }));
      std::ranges::copy(slice, bytes.begin());
    }
  }

  void write(std::span<const std::byte> bytes) {
    while (is_sound_ && !bytes.empty()) {
      const auto slice = bytes.first(std::min(bytes.size(), kCacheSliceBytes));
      pass(slice, write_at(file_, offset_, slice));
      bytes = bytes.subspan(slice.size());
    }
  }

 private:
  void pass(std::span<const std::byte> slice, int error) {
    is_sound_ = error == 0;
    checksum_ = libdeflate_crc32(checksum_, slice.data(), slice.size());
    offset_ += slice.size();
    pulse_.step(kCacheSliceBytes);
  }

  int file_;
  Pulse& pulse_;
  std::uint64_t offset_ = 0;
  std::uint32_t checksum_ = 0;
  bool is_sound_ = true;
};

template <typename Value>
std::span<std::byte> bytes_of_value(Value& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

fs::path variable_path(const char* name) {
  const char* setting = std::getenv(name);
  return setting == nullptr ? "" : setting;
}

void make_private_directories(const fs::path& directory) {
  if (mkdir(directory.c_str(), 0700) == 0 || errno != ENOENT || !directory.has_relative_path())
    return;
  make_private_directories(directory.parent_path());
  mkdir(directory.c_str(), 0700);
}

// Beyond the limit on a file's size, a write is fatal.
std::uint64_t largest_entry_bytes() {
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  return std::min<std::uint64_t>(limit.rlim_cur, kMostCacheBytes / 2);
}

}  // namespace

std::optional<DiskCache> DiskCache::open(Pulse& pulse) {
  const fs::path chosen = variable_path("STOKER_CACHE");
  if (chosen == "off" || pulse.should_bypass_page_cache()) return std::nullopt;
  if (!chosen.empty()) return DiskCache(chosen, pulse);
  for (const fs::path& base : {variable_path("XDG_CACHE_HOME"), variable_path("HOME") / ".cache"}) {
    if (base.is_absolute()) return DiskCache(base / "stoker", pulse);
  }
  return std::nullopt;
}

fs::path DiskCache::path_of(std::string_view key) const {
  return directory_ /
         fmt::format("{:016x}{}", hash_bytes(std::as_bytes(std::span(key))), kEntryMark);
}

bool DiskCache::find(std::string_view key, const Room& room) const {
  const fs::path path = path_of(key);
  pulse_->set_place(path.native(), 0);
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) return false;
  // Another user's entry could say anything.
  if (!S_ISREG(status.st_mode) || status.st_uid != geteuid()) return false;

  EntryFile entry(file.get(), path, *pulse_);
  EntryHeader header;
  entry.read(bytes_of_value(header));
  if (header != EntryHeader{.key_bytes = key.size(), .value_bytes = header.value_bytes} ||
      header.value_bytes > kMostCacheBytes ||
      std::cmp_not_equal(header.file_bytes(), status.st_size)) {
    return false;
  }
  std::string stored_key(key.size(), '\0');
  entry.read(std::as_writable_bytes(std::span(stored_key)));
  if (stored_key != key) return false;
  const std::span<std::byte> value = room(header.value_bytes);
  if (value.size() != header.value_bytes) return false;
  entry.read(value);
  const std::uint32_t checksum = entry.checksum();
  std::uint32_t stored_checksum = 0;
  entry.read(bytes_of_value(stored_checksum));
  if (!entry.is_sound() || stored_checksum != checksum) return false;
  futimens(file.get(), nullptr);  // its time is that of its latest use
  return true;
}

void DiskCache::store(std::string_view key,
                      std::initializer_list<std::span<const std::byte>> parts) const {
  EntryHeader header{.key_bytes = key.size()};
  for (const auto part : parts) header.value_bytes += part.size();
  if (header.file_bytes() > largest_entry_bytes()) return;
  const fs::path path = path_of(key);
  pulse_->set_place(path.native(), 0);
  make_private_directories(directory_);
  make_space(header.file_bytes());

  std::string unfinished = path.string() + ".XXXXXX";
  Descriptor file(mkostemp(unfinished.data(), O_CLOEXEC));
  if (!file) return;
  EntryFile entry(file.get(), path, *pulse_);
  entry.write(bytes_of_value(header));
  entry.write(std::as_bytes(std::span(key)));
  for (const auto part : parts) entry.write(part);
  std::uint32_t checksum = entry.checksum();
  entry.write(bytes_of_value(checksum));
  pulse_->step(header.file_bytes());  // NFS sends the whole file when it is closed
  // There is no fsync: the checksum shows what a crash has torn.
  if (close(file.release()) != 0 || !entry.is_sound() ||
      rename(unfinished.c_str(), path.c_str()) != 0) {
    unlink(unfinished.c_str());
  }
}

// What killed workers left unfinished goes the same way.
void DiskCache::make_space(std::uint64_t bytes) const {
  std::vector<std::tuple<std::int64_t, std::int64_t, std::uint64_t, fs::path>> entries;
  std::uint64_t total = std::max(bytes, kLeastCountedBytes);
  std::error_code error;
  for (fs::directory_iterator file(directory_, error), end; !error && file != end;
       file.increment(error)) {
    pulse_->step();
    struct stat status{};
    if (file->path().filename().string().find(kEntryMark) == std::string::npos ||
        lstat(file->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
        status.st_uid != geteuid()) {
      continue;
    }
    const std::uint64_t counted = std::max<std::uint64_t>(status.st_size, kLeastCountedBytes);
    entries.emplace_back(status.st_mtim.tv_sec, status.st_mtim.tv_nsec, counted, file->path());
    total += counted;
  }
  std::ranges::sort(entries);
  for (const auto& [seconds, nanoseconds, counted, path] : entries) {
    if (total <= kMostCacheBytes) return;
    pulse_->step();
    unlink(path.c_str());
    total -= counted;
  }
}

}  // namespace stoker
