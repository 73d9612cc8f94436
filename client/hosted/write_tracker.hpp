// Tells whether private memory has been written, without reading it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include "client/link/unforked_descriptor.hpp"

namespace stoker {

// The kernel write-protects the pages, and lifts that by itself at the first write to each. It
// takes Linux 6.7 and userfaultfd; elsewhere everything counts as written.
class WriteTracker {
 public:
  using Key = std::uint64_t;

  WriteTracker();

  // Starts afresh, with these whole pages.
  void track(Key key, std::span<const std::byte> pages);
  bool is_unwritten(Key key, std::span<const std::byte> pages) const;
  void forget(Key key);

 private:
  struct Range {
    std::uint64_t start = 0;
    std::uint64_t end = 0;

    static Range of(std::span<const std::byte> pages);
    bool operator==(const Range&) const = default;
    bool overlaps(const Range& other) const { return start < other.end && other.start < end; }
  };

  bool is_still_protected(Range range) const;

  UnforkedDescriptor faults_;
  UnforkedDescriptor page_map_;
  std::map<Key, Range> ranges_;
};

}  // namespace stoker
