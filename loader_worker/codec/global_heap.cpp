#include "loader_worker/codec/global_heap.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include "common/arithmetic.hpp"
#include "loader_worker/codec/corrupt_chunk.hpp"

namespace stoker {
namespace {

// A file with shorter sizes pads them to the same eight bytes.
struct HeapHeader {
  std::uint16_t number;  // 0 for the free space, which comes last
  std::array<char, 6> rest;
  std::uint64_t bytes;
};
static_assert(sizeof(HeapHeader) == HeapWalk::kHeaderBytes);

HeapHeader heap_header_in(std::span<const std::byte> bytes) {
  HeapHeader header{};
  std::memcpy(&header, bytes.data(), sizeof header);
  return header;
}

}  // namespace

void HeapWalk::go_on(std::span<const std::byte> bytes, const IsWanted& is_wanted,
                     const Visit& visit) {
  if (bytes.size() < needed_bytes_) throw CorruptChunk("it lies beyond the end of the file");
  const auto skip = [&](std::uint64_t count) {
    offset_ += count;
    bytes = bytes.subspan(std::min<std::uint64_t>(count, bytes.size()));
  };
  if (offset_ == 0) {
    size_ = heap_header_in(bytes).bytes;
    if (std::memcmp(bytes.data(), "GCOL\1", 5) != 0 || size_ < kHeaderBytes || size_ >> 56 != 0)
      throw CorruptChunk("its heap has no header");
    skip(kHeaderBytes);
  }
  while (bytes_left() >= kHeaderBytes) {
    needed_bytes_ = kHeaderBytes;
    if (bytes.size() < kHeaderBytes) return;
    const HeapHeader object = heap_header_in(bytes);
    if (object.number == 0) break;
    if (object.bytes > bytes_left() - kHeaderBytes) throw CorruptChunk("it overruns its heap");
    if (is_wanted(object.number, object.bytes)) {
      needed_bytes_ += object.bytes;
      if (bytes.size() < needed_bytes_) return;
      visit(object.number, bytes.subspan(kHeaderBytes, object.bytes));
    }
    skip(std::min(kHeaderBytes + round_up(object.bytes, 8), bytes_left()));
  }
  needed_bytes_ = 0;
}

}  // namespace stoker
