#include "client/hosted/arena.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include "common/arithmetic.hpp"
#include "common/error.hpp"
#include "common/shm/segment.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

// Less is compared in a tenth of a millisecond.
constexpr std::uint64_t kLeastTrackedBytes = kMiB;

// None if tracking is not worth it.
std::span<const std::byte> pages_to_track(std::span<const std::byte> bytes, bool is_private) {
  if (!is_private || bytes.size() < kLeastTrackedBytes) return bytes.first(0);
  const std::uint64_t page = getpagesize();
  const std::uint64_t lead = -reinterpret_cast<std::uintptr_t>(bytes.data()) % page;
  return bytes.subspan(lead, round_down(bytes.size() - lead, page));
}

// It holds at least a page, so that its offset is its own.
std::uint64_t room_for(std::uint64_t bytes) {
  return round_up(bytes + 1, getpagesize());
}

}  // namespace

Arena::Arena() {
  segment_.exchange(create_growing_segment());
}

Deposit::Deposit(std::shared_ptr<Arena> arena, std::span<const std::byte> bytes, bool is_private)
    : arena_(std::move(arena)), size_(bytes.size()) {
  {
    const std::scoped_lock lock(arena_->mutex_);
    offset_ = std::exchange(arena_->end_, arena_->end_ + room_for(size_));
  }
  // First, so that a write during the copy shows.
  track(pages_to_track(bytes, is_private));
  for (std::uint64_t done = 0; done < size_;) {
    const ssize_t written = pwrite(arena_->segment(), bytes.data() + done, size_ - done,
                                   static_cast<off_t>(offset_ + done));
    if (written > 0) {
      done += written;
    } else if (errno != EINTR) {
      const std::string cause = std::strerror(errno);
      release();
      throw Error(fmt::format("can't share {} with the workers: {}. Keep large arrays in files.",
                              format_bytes(size_), cause));
    }
  }
}

bool Deposit::equals(std::span<const std::byte> bytes, bool is_private) {
  if (bytes.size() != size_) return false;
  const auto pages = pages_to_track(bytes, is_private);
  const std::scoped_lock turn(comparing_);
  std::unique_lock lock(arena_->mutex_);
  const bool is_unwritten = arena_->tracker_.is_unwritten(offset_, pages);
  lock.unlock();
  if (is_unwritten) {
    return has_part(bytes, {bytes.begin(), pages.begin()}) &&
           has_part(bytes, {pages.end(), bytes.end()});
  }
  track(pages);
  if (has_part(bytes, bytes)) return true;
  lock.lock();
  arena_->tracker_.forget(offset_);
  return false;
}

void Deposit::track(std::span<const std::byte> pages) {
  const std::scoped_lock lock(arena_->mutex_);
  if (!pages.empty()) arena_->tracker_.track(offset_, pages);
}

bool Deposit::has_part(std::span<const std::byte> all, std::span<const std::byte> part) const {
  std::array<std::byte, 64 * kKiB> block;
  for (std::uint64_t at = offset_ + (part.data() - all.data()); !part.empty();) {
    const ssize_t bytes = pread(arena_->segment(), block.data(),
                                std::min(block.size(), part.size()), static_cast<off_t>(at));
    if (bytes <= 0 || std::memcmp(block.data(), part.data(), bytes) != 0) return false;
    part = part.subspan(bytes);
    at += bytes;
  }
  return true;
}

void Deposit::release() {
  if (getpid() != arena_->owner_) return;  // the lock may have been copied while held
  fallocate(arena_->segment(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            static_cast<off_t>(offset_), static_cast<off_t>(room_for(size_)));
  const std::scoped_lock lock(arena_->mutex_);
  arena_->tracker_.forget(offset_);
}

}  // namespace stoker
