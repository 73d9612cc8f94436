// Turns chosen rows into samples: `window`, `missing: "drop"` and `sample_by`.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "common/plan/row_selection.hpp"
#include "common/plan/sample_map.hpp"

namespace stoker {

// The rows in which a field has a missing value, and the steps of the window that it delivers.
struct MissingRows {
  RowRanges rows;
  std::uint64_t first_step = 0;
  std::uint64_t steps = 1;
};

// No window crosses the end of a range or one of `file_starts`. The table may have no sample.
SampleTable make_sample_table(const RowRanges& rows, const Window& window = {},
                              std::span<const std::uint64_t> file_starts = {},
                              std::span<const MissingRows> dropping = {});

// Calls `visit` with each sample's first row, in order.
void for_each_sample(const SampleTable& table, const std::function<void(std::uint64_t)>& visit);

// One weight for each sample. False if all are 0.
bool weigh_samples(SampleTable& table, std::span<const double> weights);

}  // namespace stoker
