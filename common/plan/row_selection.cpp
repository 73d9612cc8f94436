#include "common/plan/row_selection.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <unordered_map>

#include "common/error.hpp"
#include "common/plan/permutation.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kSplitPurpose = 0x5b117;

// Decides for each of `total` things, by its turn, whether it is in the split.
class Splitter {
 public:
  Splitter(const SampleSpec& spec, std::uint64_t total, std::uint64_t which) {
    for (const auto& [start, stop] : spec.split)
      kept_.push_back({boundary(start, total), boundary(stop, total)});
    if (spec.split_seed)
      shuffle_.emplace(total, derive_key({kSplitPurpose, *spec.split_seed, which}));
  }

  // Appends the kept ones of `rows`, whose turns start at `first_turn`.
  void keep(const RowRange& rows, std::uint64_t first_turn, RowRanges& result) const {
    if (!shuffle_) {
      const RowRange turns{first_turn, first_turn + rows.size()};
      for (const RowRange& part : intersect(kept_, {&turns, 1})) {
        append_rows(result, {rows.first + (part.first - first_turn),
                             rows.first + (part.end - first_turn), rows.group});
      }
      return;
    }
    std::array<std::uint64_t, 1024> block;
    for (std::uint64_t done = 0; done < rows.size(); done += block.size()) {
      const auto places =
          std::span(block).first(std::min<std::uint64_t>(block.size(), rows.size() - done));
      shuffle_->fill(first_turn + done, places);
      for (std::uint64_t row = rows.first + done; const std::uint64_t place : places) {
        if (is_kept(place)) append_rows(result, {row, row + 1, rows.group});
        ++row;
      }
    }
  }

  bool keeps(std::uint64_t turn) const { return is_kept(shuffle_ ? shuffle_->at(turn) : turn); }

 private:
  // Rounded down, but 0.29 of 100 is 29, though the product is a shade less.
  static std::uint64_t boundary(double fraction, std::uint64_t total) {
    return std::min(
        total, static_cast<std::uint64_t>(fraction * static_cast<double>(total) * (1 + 1e-15)));
  }

  bool is_kept(std::uint64_t place) const {
    return std::ranges::any_of(
        kept_, [&](const RowRange& part) { return place >= part.first && place < part.end; });
  }

  RowRanges kept_;
  std::optional<Permutation> shuffle_;
};

struct Group {
  std::uint64_t turn = 0;
  std::uint64_t rows = 0;
  std::uint64_t rows_passed = 0;
};

}  // namespace

void append_rows(RowRanges& ranges, RowRange more) {
  if (more.first >= more.end) return;
  if (!ranges.empty() && ranges.back().end == more.first && ranges.back().group == more.group) {
    ranges.back().end = more.end;
  } else {
    ranges.push_back(more);
  }
}

RowRanges intersect(std::span<const RowRange> first, std::span<const RowRange> second) {
  RowRanges both;
  for (auto one = first.begin(), other = second.begin();
       one != first.end() && other != second.end();) {
    append_rows(both,
                {std::max(one->first, other->first), std::min(one->end, other->end), other->group});
    ++(one->end < other->end ? one : other);
  }
  return both;
}

RowRanges listed_rows(const SampleSpec& spec, std::uint64_t total) {
  if (!spec.listed_rows) return {{0, total}};
  if (spec.listed_mask_rows.value_or(total) != total) {
    throw SpecError(fmt::format(
        R"("rows" is true or false for {} rows, but the data has {}. Give a value for each.)",
        format_count(*spec.listed_mask_rows), format_count(total)));
  }
  RowRanges rows;
  for (const std::uint64_t row : *spec.listed_rows) append_rows(rows, {row, row + 1});
  if (rows.empty() || rows.back().end <= total) return rows;
  throw SpecError(
      fmt::format(R"("rows" lists row {}, but the data has {}. Count from 0, across all files.)",
                  format_count(rows.back().end - 1), format_count(total)));
}

RowRanges split_rows(const SampleSpec& spec, const RowRanges& rows) {
  if (spec.split.empty()) return rows;
  const SplitBy by = spec.split_by.value_or(SplitBy::kRows);
  // Splitting by rows is splitting within one group of everything.
  const auto key_of = [&](const RowRange& range) { return by == SplitBy::kRows ? 0 : range.group; };
  std::unordered_map<std::uint64_t, Group> groups;
  for (const RowRange& range : rows) {
    groups.try_emplace(key_of(range), Group{groups.size()}).first->second.rows += range.size();
  }

  RowRanges result;
  const Splitter of_groups(spec, groups.size(), 0);
  for (const RowRange& range : rows) {
    Group& group = groups[key_of(range)];
    if (by != SplitBy::kGroups) {
      Splitter(spec, group.rows, group.turn).keep(range, group.rows_passed, result);
    } else if (of_groups.keeps(group.turn)) {
      append_rows(result, range);
    }
    group.rows_passed += range.size();
  }
  return result;
}

}  // namespace stoker
