// Shared memory that holds the user's objects and arrays once, for all of a process's Python
// workers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>
#include "client/hosted/write_tracker.hpp"
#include "client/link/unforked_descriptor.hpp"

namespace stoker {

class Arena;

// A copy of some bytes. It never changes, and its memory is freed with it.
class Deposit {
 public:
  Deposit(std::shared_ptr<Arena> arena, std::span<const std::byte> bytes, bool is_private);
  Deposit(const Deposit&) = delete;
  Deposit& operator=(const Deposit&) = delete;
  ~Deposit() { release(); }

  std::uint64_t offset() const { return offset_; }
  std::uint64_t size() const { return size_; }
  // `is_private` memory is written by this process alone. While it is not, this reads two pages.
  bool equals(std::span<const std::byte> bytes, bool is_private);

  std::vector<std::shared_ptr<Deposit>> needs;  // those that its bytes name

 private:
  void release();
  void track(std::span<const std::byte> pages);
  bool has_part(std::span<const std::byte> all, std::span<const std::byte> part) const;

  std::shared_ptr<Arena> arena_;
  std::uint64_t offset_ = 0;
  std::uint64_t size_;
  std::mutex comparing_;  // meanwhile the pages count as unwritten
};

// A segment with holes, in which no offset is used twice. For any number of threads.
class Arena {
 public:
  Arena();
  int segment() const { return segment_.get(); }

 private:
  friend class Deposit;

  UnforkedDescriptor segment_;
  pid_t owner_ = getpid();
  std::mutex mutex_;
  std::uint64_t end_ = 0;
  WriteTracker tracker_;
};

}  // namespace stoker
