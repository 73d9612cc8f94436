#include "loader_worker/distant/cache_folder.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <optional>
#include <thread>

#include "common/error.hpp"
#include "common/os/file_io.hpp"
#include "common/plan/permutation.hpp"

namespace stoker {
namespace {

using namespace std::chrono_literals;

constexpr int kOpenInFolder = O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
constexpr auto kLongestWaitForLedger = 2s;  // its holder may have been stopped
constexpr auto kPauseWhenFull = 30s;
constexpr std::size_t kMostVictims = 16384;

std::string text_of(CacheFolder::Name name) {
  return fmt::format("{:016x}-{}", name.owner, name.number);
}

std::optional<CacheFolder::Name> parse_name(const std::string& text) {
  CacheFolder::Name name;
  const char* end = text.data() + text.size();
  const char* dash = std::from_chars(text.data(), end, name.owner, 16).ptr;
  if (dash != end) std::from_chars(dash + 1, end, name.number);
  return text == text_of(name) ? std::optional(name) : std::nullopt;
}

// A file's time of modification is that of its latest use.
std::int64_t last_use(const struct stat& status) {
  return status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
}

// The ledger is the bytes that the folder holds, and this. It is counted anew after a power cut.
std::uint64_t seal_of(std::uint64_t held) {
  static const std::uint64_t boot = [] {
    std::string id;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
    return hash_bytes(std::as_bytes(std::span(id)));
  }();
  return derive_key({boot, held});
}

std::optional<std::uint64_t> read_ledger(int ledger) {
  std::array<std::uint64_t, 2> words{};
  if (read_at(ledger, 0, std::as_writable_bytes(std::span(words))) != 0) return std::nullopt;
  return words[1] == seal_of(words[0]) ? std::optional(words[0]) : std::nullopt;
}

bool write_ledger(int ledger, std::uint64_t held) {
  const std::array words{held, seal_of(held)};
  return write_at(ledger, 0, std::as_bytes(std::span(words))) == 0;
}

// Closed if the disk is too full to make it.
Descriptor open_own_folder(const std::string& parent) {
  const std::string path = fmt::format("{}/stoker-{}", parent, geteuid());
  std::error_code error;
  std::filesystem::create_directories(parent, error);
  if (!error && mkdir(path.c_str(), 0700) != 0 && errno != EEXIST)
    error.assign(errno, std::generic_category());
  if (error.value() == ENOSPC || error.value() == EDQUOT) return {};
  if (error) {
    throw SpecError(fmt::format(
        R"(can't make {}: {}. Set "cache_dir" or STOKER_CACHE_DIR to a folder that you may write, or "cache_dir" to false.)",
        path, error.message()));
  }
  Descriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat status{};
  if (!folder || fstat(folder.get(), &status) != 0 || status.st_uid != geteuid() ||
      ((status.st_mode & 077) != 0 && fchmod(folder.get(), 0700) != 0)) {
    throw SpecError(fmt::format(
        R"({} is not a folder of this user's own, so others could read or change the data. Remove it, or choose another "cache_dir".)",
        path));
  }
  return folder;
}

}  // namespace

CacheFolder::CacheFolder(const std::string& parent, std::uint64_t most_bytes)
    : parent_(parent),
      folder_(open_own_folder(parent)),
      most_bytes_(most_bytes),
      start_ns_(
          std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count()) {
  if (folder_ && most_bytes_ > 0) shrink_to_size();
}

// An earlier stream may have allowed more.
void CacheFolder::shrink_to_size() {
  const Descriptor unlocked(openat(folder_.get(), "ledger", kOpenInFolder));
  if (read_ledger(unlocked.get()).value_or(0) <= most_bytes_) return;
  if (const Descriptor ledger = lock_ledger()) write_ledger(ledger.get(), evict(count_files(), 0));
}

// Under the same descriptor, which other threads may be using.
void CacheFolder::remake_if_deleted() const try {
  if (struct stat status{}; fstat(folder_.get(), &status) != 0 || status.st_nlink > 0) return;
  if (const Descriptor anew = open_own_folder(parent_)) dup3(anew.get(), folder_.get(), O_CLOEXEC);
} catch (const SpecError&) {
  return;  // the stream goes on without it
}

void CacheFolder::protect(std::uint64_t owner) {
  const std::scoped_lock lock(mutex_);
  protected_.insert(owner);
}

Descriptor CacheFolder::open(Name name, std::uint64_t bytes, bool may_add) {
  if (!folder_) return {};
  // Beyond this limit, a write is fatal.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) return {};
  Descriptor file = open_present(name, bytes);
  return file || !may_add ? std::move(file) : add(name, bytes);
}

Descriptor CacheFolder::open_present(Name name, std::uint64_t bytes) const {
  constexpr std::int64_t kTouchEveryNs = 10'000'000'000;
  Descriptor file(openat(folder_.get(), text_of(name).c_str(), kOpenInFolder));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) ||
      status.st_uid != geteuid() || std::cmp_not_equal(status.st_size, bytes))
    return {};
  const std::int64_t now =
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  if (last_use(status) < std::max(start_ns_, now - kTouchEveryNs)) futimens(file.get(), nullptr);
  return file;
}

Descriptor CacheFolder::lock_ledger() const {
  Descriptor ledger(openat(folder_.get(), "ledger", kOpenInFolder | O_CREAT, 0600));
  const Instant end = Clock::now() + kLongestWaitForLedger;
  // Where there are no locks, processes that add at one moment may pass the size by a file each.
  while (ledger && flock(ledger.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    if (Clock::now() > end) return {};
    std::this_thread::sleep_for(500us);
  }
  return ledger;
}

Descriptor CacheFolder::add(Name name, std::uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (Clock::now() < next_attempt_) return {};
  const Instant earlier = std::exchange(next_attempt_, Clock::now() + kPauseWhenFull);
  remake_if_deleted();
  const Descriptor ledger = lock_ledger();
  if (!ledger) return {};
  Descriptor file = open_present(name, bytes);
  if (!file) {
    const std::string text = text_of(name);
    const bool was_damaged = unlinkat(folder_.get(), text.c_str(), 0) == 0;
    const auto noted = was_damaged ? std::nullopt : read_ledger(ledger.get());
    std::uint64_t held = evict(noted ? *noted : count_files(), bytes);
    if (!has_room(held, bytes)) held = evict(count_files(), bytes);
    const bool fits = has_room(held, bytes);
    // First, so that a process that is killed here leaves too high a count.
    if (!write_ledger(ledger.get(), fits ? held + bytes : held) || !fits) return {};
    file = Descriptor(openat(folder_.get(), text.c_str(), kOpenInFolder | O_CREAT | O_EXCL, 0600));
    if (!file || posix_fallocate(file.get(), 0, static_cast<off_t>(bytes)) != 0) {
      unlinkat(folder_.get(), text.c_str(), 0);
      return {};
    }
  }
  next_attempt_ = earlier;
  return file;
}

bool CacheFolder::has_room(std::uint64_t held, std::uint64_t bytes) const {
  struct statvfs disk{};
  if (fstatvfs(folder_.get(), &disk) != 0) return false;
  const std::uint64_t free = disk.f_bavail * disk.f_frsize;
  return bytes <= free && held + bytes <= (most_bytes_ > 0 ? most_bytes_ : (held + free) / 2);
}

std::uint64_t CacheFolder::count_files() {
  const auto keep_oldest = [&] {
    std::ranges::sort(victims_, std::greater(), &Victim::used_ns);
    victims_.erase(victims_.begin(), victims_.end() - static_cast<std::ptrdiff_t>(
                                                          std::min(victims_.size(), kMostVictims)));
  };
  victims_.clear();
  std::uint64_t held = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator
           entry(fmt::format("/proc/self/fd/{}", folder_.get()), error),
       end;
       !error && entry != end; entry.increment(error)) {
    const std::string text = entry->path().filename();
    const std::optional<Name> name = parse_name(text);
    struct stat status{};
    if (!name || fstatat(folder_.get(), text.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) continue;
    held += status.st_size;
    if (last_use(status) >= start_ns_ || protected_.contains(name->owner)) continue;
    victims_.push_back({last_use(status), *name});
    if (victims_.size() == 2 * kMostVictims) keep_oldest();
  }
  keep_oldest();
  return held;
}

std::uint64_t CacheFolder::evict(std::uint64_t held, std::uint64_t bytes) {
  for (; !victims_.empty() && !has_room(held, bytes); victims_.pop_back()) {
    const auto& [used_ns, name] = victims_.back();
    const std::string text = text_of(name);
    struct stat status{};
    if (!protected_.contains(name.owner) &&
        fstatat(folder_.get(), text.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        last_use(status) == used_ns && unlinkat(folder_.get(), text.c_str(), 0) == 0)
      held -= std::min<std::uint64_t>(held, status.st_size);
  }
  return held;
}

}  // namespace stoker
