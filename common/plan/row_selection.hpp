// Which rows a stream uses: `rows`, then `split`.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/spec/sample_spec.hpp"

namespace stoker {

// Consecutive rows of one group.
struct RowRange {
  std::uint64_t first = 0;
  std::uint64_t end = 0;
  std::uint64_t group = 0;

  std::uint64_t size() const { return end - first; }
  bool operator==(const RowRange&) const = default;
};

// In order, and without overlaps.
using RowRanges = std::vector<RowRange>;

// Adds rows after the last, joining them to it where they can be.
void append_rows(RowRanges& ranges, RowRange more);

// The rows that are in both, with the groups of the second.
RowRanges intersect(std::span<const RowRange> first, std::span<const RowRange> second);

// All of `total` rows, or those that `spec` lists. One beyond the data is a SpecError.
RowRanges listed_rows(const SampleSpec& spec, std::uint64_t total);

// `spec`'s split of `rows`. Groups count in the order of their first rows.
RowRanges split_rows(const SampleSpec& spec, const RowRanges& rows);

}  // namespace stoker
