#include "common/plan/sample_table.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/arithmetic.hpp"
#include "common/plan/permutation.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kStepsBetweenLooks = 4096;
constexpr std::uint64_t kHashedRunsBetweenLooks = 1 << 20;

template <typename Visit>
void for_each_series(const RowSet& rows, const SeriesStarts& starts, Visit visit) {
  auto part = starts.parts.begin();
  auto group = starts.groups.begin();
  for (const RowRange run : rows) {
    for (std::uint64_t first = run.first; first < run.end;) {
      while (part != starts.parts.end() && *part <= first) ++part;
      while (group != RowSet::end() && group->end <= first + 1) ++group;
      std::uint64_t end = run.end;
      if (part != starts.parts.end()) end = std::min(end, *part);
      if (group != RowSet::end()) end = std::min(end, std::max(group->first, first + 1));
      visit(RowRange{std::exchange(first, end), end});
    }
  }
}

// Is asked about samples in the order of their rows.
class MissingFinder {
 public:
  explicit MissingFinder(const MissingRows& missing)
      : missing_(missing), next_(missing.rows.begin()), selection_(missing.selection) {}

  // Of a window that may leave its series. Its rows are counted from `before` earlier.
  bool spoils_padded(std::uint64_t row, std::uint64_t before, RowRange series) const {
    const std::uint64_t first = selection_.row(row);
    const std::uint64_t last = selection_.last_row(row);
    const RowRange shifted{series.first + before, series.end + before};
    const auto is_missing = [&](std::uint64_t own) {
      return missing_.rows.count_before(own + 1) > missing_.rows.count_before(own);
    };
    if (missing_.repeats_edge && ((first < shifted.first && is_missing(series.first)) ||
                                  (last >= shifted.end && is_missing(series.end - 1))))
      return true;
    const std::uint64_t end = std::min(last + 1, shifted.end);
    for (auto run = missing_.rows.from_row(std::max(first, shifted.first) - before);
         run != RowSet::end() && run->first + before < end; ++run) {
      if (first + round_up(run->first + before - first, selection_.step) <
          std::min(run->end + before, end))
        return true;
    }
    return false;
  }

  bool spoils(std::uint64_t first_row) {
    const std::uint64_t first = selection_.row(first_row);
    const std::uint64_t last = selection_.last_row(first_row);
    while (next_ != RowSet::end() && next_->end <= first) ++next_;
    for (auto run = next_; run != RowSet::end() && run->first <= last; ++run) {
      if (first + round_up(std::max(run->first, first) - first, selection_.step) < run->end)
        return true;
    }
    return false;
  }

 private:
  const MissingRows& missing_;
  RowSet::Iterator next_;
  Selection selection_;
};

RowSet first_rows_of_windows(const RowSet& rows, const Window& window, const SeriesStarts& starts,
                             std::span<const MissingRows> dropping, const WatchGrowth& watch) {
  if (window.span() == 1 && window.stride == 1 && dropping.empty()) return rows;
  std::vector<MissingFinder> finders;
  finders.reserve(dropping.size());
  for (const MissingRows& missing : dropping) finders.emplace_back(missing);
  RowSet::Builder first_rows(window.stride);
  std::uint64_t steps = 0;
  const auto step = [&] {
    if (++steps % kStepsBetweenLooks == 0) watch(first_rows.peak_bytes());
  };
  for_each_series(rows, starts, [&](RowRange series) {
    step();
    if (series.size() < window.least_rows()) return;
    const std::uint64_t end = series.first +
                              round_down(series.size() - window.least_rows(), window.stride) +
                              window.stride;
    if (finders.empty()) return first_rows.add({series.first, end});
    for (std::uint64_t row = series.first; row < end; row += window.stride, step()) {
      const auto spoils = [&](MissingFinder& each) {
        const bool is_inside = row >= series.first + window.before &&
                               row - window.before + window.span() <= series.end;
        return is_inside ? each.spoils(row - window.before)
                         : each.spoils_padded(row, window.before, series);
      };
      if (std::ranges::none_of(finders, spoils)) first_rows.add(row);
    }
  });
  return std::move(first_rows).finish();
}

// Stored states have the hash, and pools are shaped by the runs and the breaks.
SampleSummary summarise(const RowSet& first_rows, const Window& window,
                        const std::function<void()>& look_up) {
  SampleSummary summary{
      .count = first_rows.size(),
      .window = window,
      .runs = 0,
      .hash = derive_key({first_rows.size(), window.length, window.stride, window.sampling_rate}),
      .table_bytes = first_rows.bytes()};
  std::uint64_t sample = 0;
  std::uint64_t stretch = 0;
  std::uint64_t breaks = 0;
  for (const RowRange run : first_rows) {
    summary.hash = derive_key({summary.hash, sample, run.first});
    if (sample == 0) {
      summary.first_row = run.first;
    } else {
      breaks = sample / SampleSummary::kStretch == stretch ? breaks + 1 : 1;
      stretch = sample / SampleSummary::kStretch;
      summary.most_breaks = std::max(summary.most_breaks, breaks);
    }
    summary.end_row = run.end - window.stride + window.span();
    sample += run.size() / window.stride;
    if (++summary.runs % kHashedRunsBetweenLooks == 0) look_up();
  }
  return summary;
}

// Workers must know where a padded window leaves its series.
void list_series(const RowSet& rows, const SeriesStarts& starts, const WatchGrowth& watch,
                 SampleTable& table) {
  SampleSummary& summary = table.summary;
  const Window& window = summary.window;
  std::vector<RowRange>& all = table.series;
  summary.hash = derive_key({summary.hash, window.before, window.after});
  for_each_series(rows, starts, [&](RowRange series) {
    if (series.size() < window.least_rows()) return;
    all.push_back(series);
    summary.hash = derive_key({summary.hash, series.first, series.end});
    if (all.size() % kStepsBetweenLooks == 0)
      watch(summary.table_bytes + 2 * std::span(all).size_bytes());
  });
  summary.series = all.size();
  summary.table_bytes += std::span(all).size_bytes();
  summary.first_row =
      std::max(summary.first_row - std::min(summary.first_row, window.before), all.front().first);
  summary.end_row = std::min(summary.end_row - window.before, all.back().end);
}

}  // namespace

SampleTable make_sample_table(const RowSet& rows, const Window& window, const SeriesStarts& starts,
                              std::span<const MissingRows> dropping, const WatchGrowth& watch) {
  const RowSet first_rows = first_rows_of_windows(rows, window, starts, dropping, watch);
  const std::uint64_t bytes = first_rows.shares_memory_with(rows) ? 0 : first_rows.bytes();
  SampleTable table{summarise(first_rows, window, [&] { watch(bytes); }), first_rows};
  if (window.is_padded() && !first_rows.empty()) list_series(rows, starts, watch, table);
  return table;
}

SeriesCount count_series(const RowSet& rows, const SeriesStarts& starts, std::uint64_t enough) {
  SeriesCount count;
  for_each_series(rows, starts, [&](RowRange series) {
    ++count.all;
    count.short_ones += series.size() < enough ? 1 : 0;
    count.longest = std::max(count.longest, series.size());
  });
  return count;
}

RowSet rows_after_first(const SampleTable& table, std::uint64_t lag, const WatchGrowth& watch) {
  RowSet::Builder rows;
  std::uint64_t steps = 0;
  for (const RowRange run : table.first_rows) {
    for (std::uint64_t row = run.first; row < run.end; row += table.summary.window.stride) {
      rows.add(row + lag);
      if (++steps % kStepsBetweenLooks == 0) watch(rows.peak_bytes());
    }
  }
  return std::move(rows).finish();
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
  table.summary.table_bytes += std::span(table.weight_ends).size_bytes();
  return true;
}

}  // namespace stoker
