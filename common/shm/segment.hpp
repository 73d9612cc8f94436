// Shared memory without a name: it lasts exactly as long as a descriptor or a mapping of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "common/os/descriptor.hpp"

namespace stoker {

// Where the kernel is slow to find huge pages, a segment mostly does without.
enum class HugePages : bool { kIfReady, kWorthAWait };

// Zeroed and allocated in full, so that no later write can fail. It is POSIX shared memory, or a
// memfd where /dev/shm is too small.
// Its pages come from the memory `node`, while that has any.
Descriptor create_segment(std::uint64_t bytes, std::optional<int> node = {},
                          HugePages huge_pages = HugePages::kIfReady);

// Allocates a segment in the same way, and changes none of its bytes.
void fill_segment(int segment, std::uint64_t bytes, std::optional<int> node, HugePages huge_pages);

// An empty segment, for a process that alone will know how much it needs.
Descriptor create_growing_segment();
void grow_segment(int segment, std::uint64_t bytes);
// For a segment with holes. False, with errno set, if there is no memory.
bool allocate_range(int segment, std::uint64_t offset, std::uint64_t bytes);
// No process may have it mapped.
void empty_segment(int segment);

class Mapping {
 public:
  Mapping() = default;
  explicit Mapping(int segment);  // all of it, to read and write
  Mapping(int segment, std::uint64_t offset, std::size_t size);

  std::span<std::byte> bytes() const { return bytes_; }

  // Shows another segment of the same size at the same address, at once for all threads.
  void switch_to(int segment) const;

  template <typename Item>
  std::span<Item> as() const {
    return {reinterpret_cast<Item*>(bytes_.data()), bytes_.size() / sizeof(Item)};
  }

 private:
  std::shared_ptr<void> region_;
  std::span<std::byte> bytes_;
};

// A document is a run of bytes that fills a growing segment. Writing one again replaces it.
void write_document(int segment, std::span<const std::uint8_t> document);
std::span<const std::uint8_t> document_in(const Mapping& mapping);

}  // namespace stoker
