#include "loader_worker/steps/gather.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "common/os/vector_level.hpp"
#include "loader_worker/values/streaming_copy.hpp"

namespace stoker {
namespace {

// Each item is a miss in every cache. Asking for this much at once hides most of the wait.
constexpr std::uint64_t kBytesAhead = 6144;
constexpr std::uint64_t kMostItemsAhead = 64;

// Moves an item of at least `kUnit` bytes in such units, the last of which may overlap the one
// before. A call of memcpy would take longer than the copy.
template <std::size_t kUnit, bool kIsOneUnit = false>
void gather_in_units(const Gather& from, std::span<const std::uint64_t> places, std::byte* target) {
  vectorised([from, places, target] {
    const std::uint64_t bytes = kIsOneUnit ? kUnit : from.item_bytes;
    const std::size_t ahead = std::min({kBytesAhead / bytes, kMostItemsAhead, places.size()});
    const auto item_at = [&](std::size_t index) {
      return from.rows + places[std::min(index, places.size() - 1)] * from.row_bytes;
    };
    const auto prefetch = [&](const std::byte* item) {
      for (std::uint64_t at = 0; at < bytes; at += 64) __builtin_prefetch(item + at);
      if (!kIsOneUnit) __builtin_prefetch(item + bytes - 1);
      asm volatile("");  // GCC drops the calls of a function that only prefetches
    };
    for (std::size_t index = 0; index < ahead; ++index) prefetch(item_at(index));
    for (std::size_t index = 0; index < places.size(); ++index) {
      prefetch(item_at(index + ahead));
      const std::byte* item = item_at(index);
      std::byte* to = target + index * bytes;
      for (std::uint64_t at = 0; at + kUnit < bytes; at += kUnit)
        std::memcpy(to + at, item + at, kUnit);
      std::memcpy(to + bytes - kUnit, item + bytes - kUnit, kUnit);
    }
  });
}

void gather_large(const Gather& from, std::span<const std::uint64_t> places, std::byte* target) {
  const std::size_t ahead = kBytesAhead / from.item_bytes + 1;
  for (std::size_t index = 0; index < places.size(); ++index) {
    const std::uint64_t coming = places[std::min(index + ahead, places.size() - 1)];
    copy_bytes(target + index * from.item_bytes, from.rows + places[index] * from.row_bytes,
               from.item_bytes, {from.streaming, from.rows + coming * from.row_bytes});
  }
}

}  // namespace

void foresee_item(const Gather& from, std::uint64_t place) {
  for (std::uint64_t at = 0; at < std::min(from.item_bytes, kBytesAhead / 3); at += 64)
    __builtin_prefetch(from.rows + place * from.row_bytes + at);
  asm volatile("");  // as above
}

void gather_lists(const ListGather& from, std::span<const RowRange> lists, std::byte* target) {
  constexpr std::size_t kListsAhead = 3;
  // Streaming needs whole lines, so short rows are first put together in the nearest cache.
  alignas(64) std::array<std::byte, 16 * kKiB> together;
  const std::uint64_t row_bytes = from.room * from.unit_bytes;
  const bool streams = from.streaming && row_bytes <= together.size();
  std::uint64_t waiting = 0;
  for (std::size_t index = 0; index < lists.size(); ++index) {
    const RowRange coming = lists[std::min(index + kListsAhead, lists.size() - 1)];
    foresee_item({from.values, from.unit_bytes, coming.size() * from.unit_bytes + 63},
                 coming.first);
    std::byte* row = streams ? together.data() + waiting : target;
    const std::uint64_t bytes = lists[index].size() * from.unit_bytes;
    std::memcpy(row, from.values + lists[index].first * from.unit_bytes, bytes);
    std::memset(row + bytes, 0, row_bytes - bytes);
    waiting += row_bytes;
    if (streams && index + 1 < lists.size() && waiting + row_bytes <= together.size() / 2) continue;
    if (streams) copy_bytes(target, together.data(), waiting, {.streaming = true});
    target += std::exchange(waiting, 0);
  }
}

void gather_items(const Gather& from, std::span<const std::uint64_t> places, std::byte* target) {
  if (from.item_bytes >= kLeastHintedBytes) return gather_large(from, places, target);
  switch (from.item_bytes) {
    case 1: return gather_in_units<1, true>(from, places, target);
    case 4: return gather_in_units<4, true>(from, places, target);
    case 8: return gather_in_units<8, true>(from, places, target);
    default: break;
  }
  switch (std::bit_floor(from.item_bytes)) {
    case 2: return gather_in_units<2>(from, places, target);
    case 4: return gather_in_units<4>(from, places, target);
    case 8: return gather_in_units<8>(from, places, target);
    case 16: return gather_in_units<16>(from, places, target);
    case 32: return gather_in_units<32>(from, places, target);
    default: return gather_in_units<64>(from, places, target);
  }
}

}  // namespace stoker
