// HDF5's global heap, which holds variable-length values as numbered objects in collections.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

namespace stoker {

// Goes through one collection, whose bytes may come a piece at a time. Throws CorruptChunk.
class HeapWalk {
 public:
  static constexpr std::uint64_t kHeaderBytes = 16;  // of a collection, and of each object

  // Is given an object's number and size.
  using IsWanted = std::function<bool(std::uint32_t, std::uint64_t)>;
  using Visit = std::function<void(std::uint32_t, std::span<const std::byte>)>;

  // `bytes` start at offset(). Stops at the end, or where it needs more.
  void go_on(std::span<const std::byte> bytes, const IsWanted& is_wanted, const Visit& visit);

  std::uint64_t offset() const { return offset_; }
  std::uint64_t needed_bytes() const { return needed_bytes_; }  // 0 at the end
  std::uint64_t bytes_left() const { return size_ - offset_; }

 private:
  std::uint64_t size_ = 0;
  std::uint64_t offset_ = 0;
  std::uint64_t needed_bytes_ = kHeaderBytes;
};

}  // namespace stoker
