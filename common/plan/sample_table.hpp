// Turns chosen rows into samples: `window`, `missing: "drop"` and `sample_by`.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "common/plan/sample_map.hpp"
#include "common/plan/selection.hpp"
#include "common/row_set.hpp"

namespace stoker {

// The rows in which fields have a missing value, and those that they take for a sample.
struct MissingRows {
  RowSet rows;
  Selection selection;
  bool repeats_edge = false;
};

// A series is consecutive rows of one part and one group. No window leaves its series.
struct SeriesStarts {
  std::span<const std::uint64_t> parts;
  RowSet groups;
};

// Is told now and then how much a list that is being made takes. It may throw.
using WatchGrowth = std::function<void(std::uint64_t bytes)>;

// The table may have no sample.
SampleTable make_sample_table(
    const RowSet& rows, const Window& window = {}, const SeriesStarts& starts = {},
    std::span<const MissingRows> dropping = {}, const WatchGrowth& watch = [](std::uint64_t) {});

struct SeriesCount {
  std::uint64_t all = 0;
  std::uint64_t short_ones = 0;
  std::uint64_t longest = 0;
};
// A short one has fewer than `enough` rows.
SeriesCount count_series(const RowSet& rows, const SeriesStarts& starts, std::uint64_t enough);

// The row that comes `lag` after each sample's first.
RowSet rows_after_first(const SampleTable& table, std::uint64_t lag, const WatchGrowth& watch);

// One weight for each sample. False if all are 0.
bool weigh_samples(SampleTable& table, std::span<const double> weights);

}  // namespace stoker
