#include "client/hosted/write_tracker.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <algorithm>
#include <array>

namespace stoker {
namespace {

// As in the headers of Linux 6.7, which the build may lack.
constexpr int kUserModeOnly = 1;
constexpr std::uint64_t kProtects = 1;
constexpr std::uint64_t kProtectsUnpopulated = 1 << 13;
constexpr std::uint64_t kResolvesFaultsItself = 1 << 15;
constexpr std::uint64_t kFailsIfUntracked = 1 << 1;
constexpr std::uint64_t kPageIsWritten = 1 << 1;
constexpr std::uint64_t kPageIsOfFile = 1 << 2;
struct PageScan {
  std::uint64_t size = sizeof(PageScan);
  std::uint64_t flags = 0;
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t walk_end = 0;
  std::uint64_t found = 0;
  std::uint64_t most_found = 0;
  std::uint64_t most_pages = 0;
  std::uint64_t inverted = 0;
  std::uint64_t all_of = 0;
  std::uint64_t any_of = 0;
  std::uint64_t reported = 0;
};
constexpr auto kScanPages = _IOWR('f', 16, PageScan);
struct Protection {
  uffdio_range range;
  std::uint64_t mode;
};
constexpr auto kProtectPages = _IOWR(UFFDIO, 6, Protection);

// Each splits a mapping in three, and a process may have only 65,530.
constexpr std::size_t kMostTrackedRanges = 2048;

}  // namespace

WriteTracker::Range WriteTracker::Range::of(std::span<const std::byte> pages) {
  const auto start = reinterpret_cast<std::uintptr_t>(pages.data());
  return {start, start + pages.size()};
}

WriteTracker::WriteTracker() {
  Descriptor faults(
      static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | kUserModeOnly)));
  uffdio_api api{.api = UFFD_API, .features = kProtectsUnpopulated | kResolvesFaultsItself};
  if (!faults || ioctl(faults.get(), UFFDIO_API, &api) != 0) return;
  faults_.exchange(std::move(faults));
  page_map_.exchange(Descriptor(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC)));
}

void WriteTracker::track(Key key, std::span<const std::byte> pages) {
  forget(key);
  const Range range = Range::of(pages);
  // Protecting these pages again would hide their writes from the others.
  std::erase_if(ranges_, [&](const auto& other) {
    return other.second.overlaps(range) && !is_still_protected(other.second);
  });
  if (ranges_.size() >= kMostTrackedRanges) return;
  uffdio_register registration{.range = {range.start, pages.size()},
                               .mode = UFFDIO_REGISTER_MODE_WP};
  Protection protection{.range = registration.range, .mode = kProtects};
  if (ioctl(faults_.get(), UFFDIO_REGISTER, &registration) == 0 &&
      ioctl(faults_.get(), kProtectPages, &protection) == 0)
    ranges_[key] = range;
}

bool WriteTracker::is_unwritten(Key key, std::span<const std::byte> pages) const {
  const auto found = ranges_.find(key);
  return found != ranges_.end() && found->second == Range::of(pages) &&
         is_still_protected(found->second);
}

void WriteTracker::forget(Key key) {
  const auto forgotten = ranges_.extract(key);
  if (!forgotten) return;
  const Range range = forgotten.mapped();
  if (std::ranges::any_of(ranges_, [&](const auto& other) { return other.second.overlaps(range); }))
    return;
  uffdio_range pages{range.start, range.end - range.start};
  ioctl(faults_.get(), UFFDIO_UNREGISTER, &pages);
}

// A file's pages may be written by others.
bool WriteTracker::is_still_protected(Range range) const {
  std::array<std::uint64_t, 3> found{};
  PageScan scan{.flags = kFailsIfUntracked,
                .start = range.start,
                .end = range.end,
                .found = reinterpret_cast<std::uintptr_t>(found.data()),
                .most_found = 1,
                .most_pages = 1,
                .any_of = kPageIsWritten | kPageIsOfFile,
                .reported = kPageIsWritten | kPageIsOfFile};
  return ioctl(page_map_.get(), kScanPages, &scan) == 0 && scan.walk_end == range.end;
}

}  // namespace stoker
