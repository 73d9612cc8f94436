#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include "common/arithmetic.hpp"
#include "common/row_set.hpp"

namespace stoker {

// A smaller batch reaches the consumer sooner through the processor's caches.
inline constexpr std::uint64_t kLeastStreamedBufferBytes = 256 * kKiB;

struct Gather {
  const std::byte* rows = nullptr;
  std::uint64_t row_bytes = 0;
  std::uint64_t item_bytes = 0;  // of a row, or of a window's rows
  bool streaming = false;
};

// Asks for the start of the item at that row.
void foresee_item(const Gather& from, std::uint64_t place);

// Copies the items that start at rows `places`, one after another, to `target`.
void gather_items(const Gather& from, std::span<const std::uint64_t> places, std::byte* target);

// Lists that lie end to end, and their rows in a batch.
struct ListGather {
  const std::byte* values = nullptr;
  std::uint64_t unit_bytes = 0;
  std::uint64_t room = 0;  // in units
  bool streaming = false;
};

// `lists` are units of `from.values`, and fit their room. Zeros follow each.
void gather_lists(const ListGather& from, std::span<const RowRange> lists, std::byte* target);

}  // namespace stoker
