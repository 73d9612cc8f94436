#include "loader_worker/batch/gather.hpp"

#include <algorithm>
#include <cstring>

#include "loader_worker/decode/streaming_copy.hpp"

namespace stoker {
namespace {

// Each item is a miss in every cache. Asking for many at once hides most of the wait.
template <typename CopyItem>
void gather_with(const Gather from, std::span<const std::uint64_t> places, std::byte* target,
                 CopyItem copy_item) {
  const std::uint64_t prefetched_bytes = std::min<std::uint64_t>(from.item_bytes, 512);
  const std::size_t ahead = std::clamp<std::uint64_t>(4096 / from.item_bytes, 1, 32);
  const auto prefetch = [&](std::size_t index) {
    const std::byte* item = from.rows + places[index] * from.row_bytes;
    for (std::uint64_t at = 0; at < prefetched_bytes; at += 64) __builtin_prefetch(item + at);
    __builtin_prefetch(item + prefetched_bytes - 1);
  };
  for (std::size_t index = 0; index < std::min(ahead, places.size()); ++index) prefetch(index);
  for (std::size_t index = 0; index < places.size(); ++index) {
    if (index + ahead < places.size()) prefetch(index + ahead);
    copy_item(target + index * from.item_bytes, from.rows + places[index] * from.row_bytes);
  }
}

template <std::size_t kBytes>
void gather_fixed(const Gather& from, std::span<const std::uint64_t> places, std::byte* target) {
  gather_with(from, places, target,
              [](std::byte* to, const std::byte* item) { std::memcpy(to, item, kBytes); });
}

}  // namespace

void gather_items(const Gather& from, std::span<const std::uint64_t> places, std::byte* target) {
  switch (from.item_bytes) {
    case 1: return gather_fixed<1>(from, places, target);
    case 2: return gather_fixed<2>(from, places, target);
    case 4: return gather_fixed<4>(from, places, target);
    case 8: return gather_fixed<8>(from, places, target);
    default: break;
  }
  gather_with(from, places, target, [from](std::byte* to, const std::byte* item) {
    if (from.streaming) return streaming_copy(to, item, from.item_bytes);
    std::memcpy(to, item, from.item_bytes);
  });
}

}  // namespace stoker
