#include "loader_worker/batch/gather.hpp"

#include <algorithm>
#include <cstring>

#include "loader_worker/decode/streaming_copy.hpp"

namespace stoker {
namespace {

// Each row is a miss in every cache. Asking for many at once hides most of the wait.
template <typename CopyRow>
void gather_with(std::byte* target, const std::byte* rows, std::uint64_t row_bytes,
                 std::span<const std::uint64_t> places, CopyRow copy_row) {
  const std::uint64_t prefetched_bytes = std::min<std::uint64_t>(row_bytes, 512);
  const std::size_t rows_ahead = std::clamp<std::uint64_t>(4096 / row_bytes, 1, 32);
  const auto prefetch = [&](std::size_t index) {
    const std::byte* row = rows + places[index] * row_bytes;
    for (std::uint64_t at = 0; at < prefetched_bytes; at += 64) __builtin_prefetch(row + at);
    __builtin_prefetch(row + prefetched_bytes - 1);
  };
  for (std::size_t index = 0; index < std::min(rows_ahead, places.size()); ++index) prefetch(index);
  for (std::size_t index = 0; index < places.size(); ++index) {
    if (index + rows_ahead < places.size()) prefetch(index + rows_ahead);
    copy_row(target + index * row_bytes, rows + places[index] * row_bytes);
  }
}

template <std::size_t kBytes>
void gather_fixed(std::byte* target, const std::byte* rows, std::span<const std::uint64_t> places) {
  gather_with(target, rows, kBytes, places,
              [](std::byte* to, const std::byte* from) { std::memcpy(to, from, kBytes); });
}

}  // namespace

void gather_rows(std::byte* target, const std::byte* rows, std::uint64_t row_bytes,
                 std::span<const std::uint64_t> places, bool streaming) {
  switch (row_bytes) {
    case 1: return gather_fixed<1>(target, rows, places);
    case 2: return gather_fixed<2>(target, rows, places);
    case 4: return gather_fixed<4>(target, rows, places);
    case 8: return gather_fixed<8>(target, rows, places);
    default: break;
  }
  gather_with(target, rows, row_bytes, places, [=](std::byte* to, const std::byte* from) {
    if (streaming) return streaming_copy(to, from, row_bytes);
    std::memcpy(to, from, row_bytes);
  });
}

}  // namespace stoker
