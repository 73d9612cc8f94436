// `rows` as a list of numbers, or of true and false.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "common/row_set.hpp"

namespace stoker {

struct ListedRows {
  RowSet rows;
  std::optional<std::uint64_t> mask_rows;  // if they were given as true and false
  bool was_sorted = true;
};

// Row numbers as their owner holds them: in any order, and too many to copy.
struct RowNumbers {
  std::size_t blocks = 0;
  // May be asked twice for each. An answer lasts until the next.
  std::function<std::span<const std::uint64_t>(std::size_t)> block;
};

// A repeat is a SpecError, as is a list that needs more than its share of `memory_bytes`.
ListedRows list_rows(const RowNumbers& numbers, const std::string& key, std::uint64_t memory_bytes);

// The rows of `listed`, or else all of `total`. One beyond the data is a SpecError.
RowSet rows_of_data(const std::optional<ListedRows>& listed, std::uint64_t total);

// The most that the lists of rows, groups, classes and weights may take together.
constexpr std::uint64_t room_for_lists(std::uint64_t memory_bytes) {
  return memory_bytes / 2;
}

}  // namespace stoker
