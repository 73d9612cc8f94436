#include "common/plan/sample_table.hpp"

#include <algorithm>
#include <cmath>

#include "common/arithmetic.hpp"
#include "common/plan/permutation.hpp"

namespace stoker {
namespace {

bool has_missing_value(const MissingRows& field, std::uint64_t first_row, const Window& window) {
  const std::uint64_t first = first_row + field.first_step * window.sampling_rate;
  const std::uint64_t last = first + (field.steps - 1) * window.sampling_rate;
  for (auto range = std::ranges::upper_bound(field.rows, first, {}, &RowRange::end);
       range != field.rows.end() && range->first <= last; ++range) {
    const std::uint64_t from = std::max(range->first, first) - first;
    if (first + round_up(from, window.sampling_rate) < range->end) return true;
  }
  return false;
}

void append_samples(SampleTable& table, std::uint64_t first_row, std::uint64_t count) {
  SampleSummary& summary = table.summary;
  const Window& window = summary.window;
  if (table.runs.empty()) summary.first_row = first_row;
  if (table.runs.empty() || first_row != summary.end_row - window.span() + window.stride) {
    table.runs.push_back({summary.count, first_row});
  }
  summary.count += count;
  summary.end_row = first_row + (count - 1) * window.stride + window.span();
}

void append_windows(SampleTable& table, std::uint64_t first, std::uint64_t end,
                    std::span<const MissingRows> dropping) {
  const Window& window = table.summary.window;
  if (end - first < window.span()) return;
  const std::uint64_t count = (end - first - window.span()) / window.stride + 1;
  if (dropping.empty()) return append_samples(table, first, count);
  for (std::uint64_t row = first; row < first + count * window.stride; row += window.stride) {
    const auto spoils = [&](const MissingRows& field) {
      return has_missing_value(field, row, window);
    };
    if (std::ranges::none_of(dropping, spoils)) append_samples(table, row, 1);
  }
}

void summarise_runs(SampleTable& table) {
  SampleSummary& summary = table.summary;
  summary.runs = table.runs.size();
  summary.hash = derive_key(
      {summary.count, summary.window.length, summary.window.stride, summary.window.sampling_rate});
  std::uint64_t stretch = 0;
  std::uint64_t breaks = 0;
  for (const SampleRun& run : table.runs) {
    summary.hash = derive_key({summary.hash, run.first_sample, run.first_row});
    if (run.first_sample == 0) continue;
    breaks = run.first_sample / SampleSummary::kStretch == stretch ? breaks + 1 : 1;
    stretch = run.first_sample / SampleSummary::kStretch;
    summary.most_breaks = std::max(summary.most_breaks, breaks);
  }
}

}  // namespace

SampleTable make_sample_table(const RowRanges& rows, const Window& window,
                              std::span<const std::uint64_t> file_starts,
                              std::span<const MissingRows> dropping) {
  SampleTable table{.summary = {.window = window}};
  for (const RowRange& range : rows) {
    std::uint64_t first = range.first;
    for (auto start = std::ranges::upper_bound(file_starts, first);
         start != file_starts.end() && *start < range.end; ++start) {
      append_windows(table, first, *start, dropping);
      first = *start;
    }
    append_windows(table, first, range.end, dropping);
  }
  summarise_runs(table);
  return table;
}

void for_each_sample(const SampleTable& table, const std::function<void(std::uint64_t)>& visit) {
  for (std::size_t index = 0; index < table.runs.size(); ++index) {
    const SampleRun& run = table.runs[index];
    const std::uint64_t end =
        index + 1 < table.runs.size() ? table.runs[index + 1].first_sample : table.summary.count;
    for (std::uint64_t sample = 0; sample < end - run.first_sample; ++sample) {
      visit(run.first_row + sample * table.summary.window.stride);
    }
  }
}

bool weigh_samples(SampleTable& table, std::span<const double> weights) {
  const double heaviest = std::ranges::max(weights);
  if (heaviest == 0) return false;
  double sum = 0;
  for (const double weight : weights) sum += weight / heaviest;
  // Whole numbers, whose sums are exact, with a total of about 2^62.
  std::uint64_t total = 0;
  table.weight_ends.reserve(weights.size());
  for (const double weight : weights) {
    total += static_cast<std::uint64_t>(weight / heaviest / sum * 0x1p62);
    table.weight_ends.push_back(total);
    table.summary.hash = derive_key({table.summary.hash, total});
  }
  table.summary.is_weighted = true;
  return true;
}

}  // namespace stoker
