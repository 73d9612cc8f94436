#include "common/spec/listed_rows.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <vector>

#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

class RowLister {
 public:
  RowLister(const RowNumbers& numbers, const std::string& key, std::uint64_t memory_bytes)
      : numbers_(numbers), key_(key), memory_bytes_(memory_bytes) {}

  ListedRows list() {
    for_each_number([&](std::uint64_t row) {
      is_sorted_ &= count_++ == 0 || row > highest_;
      highest_ = std::max(highest_, row);
      if (is_sorted_) add(row);
    });
    if (highest_ == std::numeric_limits<std::uint64_t>::max()) {
      throw SpecError(fmt::format(R"("{}" lists row {}, which no data has. Count from 0.)", key_,
                                  format_count(highest_)));
    }
    if (!is_sorted_) {
      rows_ = RowSet::Builder();
      highest_ / kWordBits < count_ ? sort_as_bits() : sort_a_copy();
    }
    return {.rows = std::move(rows_).finish(), .was_sorted = is_sorted_};
  }

 private:
  template <typename Visit>
  void for_each_number(Visit visit) const {
    for (std::size_t block = 0; block < numbers_.blocks; ++block) {
      for (const std::uint64_t row : numbers_.block(block)) visit(row);
    }
  }

  void sort_as_bits() {
    require_room(sorting_bytes_ = (highest_ / kWordBits + 1) * sizeof(std::uint64_t));
    std::vector<std::uint64_t> words(highest_ / kWordBits + 1);
    for_each_number([&](std::uint64_t row) {
      const std::uint64_t bit = std::uint64_t{1} << (row % kWordBits);
      std::uint64_t& word = words.at(row / kWordBits);  // another thread may change the numbers
      if ((word & bit) != 0) refuse_repeat(row);
      word |= bit;
    });
    for (std::size_t index = 0; index < words.size(); ++index) {
      for (std::uint64_t word = words[index]; word != 0; word &= word - 1)
        add(index * kWordBits + std::countr_zero(word));
    }
  }

  void sort_a_copy() {
    require_room(sorting_bytes_ = count_ * sizeof(std::uint64_t));
    std::vector<std::uint64_t> rows;
    rows.reserve(count_);
    for_each_number([&](std::uint64_t row) { rows.push_back(row); });
    std::ranges::sort(rows);
    if (const auto repeat = std::ranges::adjacent_find(rows); repeat != rows.end())
      refuse_repeat(*repeat);
    for (const std::uint64_t row : rows) add(row);
  }

  void add(std::uint64_t row) {
    rows_.add(row);
    if (++added_ % 4096 == 0) require_room(sorting_bytes_ + rows_.peak_bytes());
  }

  void require_room(std::uint64_t bytes) const {
    if (bytes <= room_for_lists(memory_bytes_)) return;
    throw SpecError(fmt::format(
        R"("memory" is {}, too little for "{}", which is long and scattered. Set it to more than {}.)",
        format_bytes(memory_bytes_), key_, format_bytes(2 * bytes)));
  }

  [[noreturn]] void refuse_repeat(std::uint64_t row) const {
    throw SpecError(fmt::format(
        R"("{}" lists row {} twice. List each once; "sample_by" draws rows more often.)", key_,
        format_count(row)));
  }

  const RowNumbers& numbers_;
  const std::string& key_;
  std::uint64_t memory_bytes_;
  RowSet::Builder rows_;
  std::uint64_t count_ = 0;
  std::uint64_t highest_ = 0;
  bool is_sorted_ = true;
  std::uint64_t added_ = 0;
  std::uint64_t sorting_bytes_ = 0;
};

}  // namespace

ListedRows list_rows(const RowNumbers& numbers, const std::string& key,
                     std::uint64_t memory_bytes) {
  return RowLister(numbers, key, memory_bytes).list();
}

RowSet rows_of_data(const std::optional<ListedRows>& listed, std::uint64_t total) {
  if (!listed) return RowSet({0, total});
  if (listed->mask_rows.value_or(total) != total) {
    throw SpecError(fmt::format(
        R"("rows" is true or false for {} rows, but the data has {}. Give a value for each.)",
        format_count(*listed->mask_rows), format_count(total)));
  }
  const RowSet& rows = listed->rows;
  if (rows.count_before(total) == rows.size()) return rows;
  throw SpecError(
      fmt::format(R"("rows" lists row {}, but the data has {}. Count from 0, across all files.)",
                  format_count(rows.row_at(rows.size() - 1)), format_count(total)));
}

}  // namespace stoker
