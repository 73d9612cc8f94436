#pragma once

#include <cstdint>
#include <span>

namespace stoker {

// The last of `items` whose key is at most `value`, or else the first. It has no branches, as
// values come in random order.
template <typename Item>
const Item* last_up_to(std::span<const Item> items, std::uint64_t Item::* key,
                       std::uint64_t value) {
  const Item* first = items.data();
  for (std::size_t count = items.size(); count > 1; count -= count / 2) {
    first += first[count / 2].*key <= value ? count / 2 : 0;
  }
  return first;
}

}  // namespace stoker
