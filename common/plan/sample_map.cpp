#include "common/plan/sample_map.hpp"

#include <algorithm>

#include "common/plan/permutation.hpp"
#include "common/search.hpp"

namespace stoker {

void SampleTable::write_to(std::span<std::byte> bytes) const {
  first_rows.write_to(bytes);
  bytes = bytes.subspan(first_rows.bytes());
  for (const auto* list : {&weight_ends, &centres})
    bytes = {std::ranges::copy(std::as_bytes(std::span(*list)), bytes.begin()).out, bytes.end()};
  std::ranges::copy(std::as_bytes(std::span(series)), bytes.begin());
}

SampleMap::SampleMap(const SampleSummary& summary, std::span<const std::byte> table)
    : count_(summary.count),
      stride_(summary.window.stride),
      window_(summary.window),
      first_rows_(table),
      weight_ends_(reinterpret_cast<const std::uint64_t*>(table.data() + first_rows_.bytes()),
                   summary.is_weighted ? summary.count : 0),
      centres_(weight_ends_.data() + weight_ends_.size(), summary.centres),
      series_(reinterpret_cast<const RowRange*>(centres_.data() + centres_.size()),
              summary.series) {}

RowRange SampleMap::series_of(std::uint64_t row) const {
  return series_.empty() ? RowRange{row, row + window_.span()}
                         : *last_up_to(series_, &RowRange::first, row);
}

// The weights lie end to end, cut into as many equal strata as there are draws, and each draw is a
// random point of its stratum. So every pass keeps the proportions, to within two draws a sample.
std::uint64_t SampleMap::point_of(std::uint64_t draw, std::uint64_t key) const {
  const std::uint64_t stratum = weight_ends_.back() / count_;
  return draw * stratum + derive_key({key, draw}) % stratum;
}

std::uint64_t SampleMap::weighted_sample_of(std::uint64_t draw, std::uint64_t key) const {
  return std::ranges::upper_bound(weight_ends_, point_of(draw, key)) - weight_ends_.begin();
}

void SampleMap::find_rows(std::span<std::uint64_t> draws, std::uint64_t key) const {
  if (!weight_ends_.empty()) {
    for (std::uint64_t& value : draws) value = weighted_sample_of(value, key);
  }
  first_rows_.replace_by_rows(draws);
}

std::uint64_t SampleMap::draws_before(std::uint64_t row, std::uint64_t key) const {
  const std::uint64_t samples = first_rows_.count_before(row);
  if (weight_ends_.empty() || samples == 0) return samples;
  const std::uint64_t boundary = weight_ends_[samples - 1];
  const std::uint64_t draw = boundary / (weight_ends_.back() / count_);
  return std::min(count_, draw + (point_of(draw, key) < boundary ? 1 : 0));
}

bool SampleMap::takes_any(RowRange rows) const {
  if (!series_.empty()) {
    const RowRange series = series_of(rows.end - 1);
    if (series.first >= rows.end || series.end <= rows.first) return false;
  }
  return first_rows_.count_before(rows.end + window_.before) >
         first_rows_.count_before(rows.first -
                                  std::min(rows.first, window_.span() - 1 - window_.before));
}

void SampleMap::for_each_run(std::uint64_t first_draw, std::uint64_t draws, std::uint64_t key,
                             const VisitRun& visit) const {
  if (!weight_ends_.empty()) {
    for (std::uint64_t draw = first_draw; draw < first_draw + draws; ++draw)
      visit(first_rows_.row_at(weighted_sample_of(draw, key)), 1);
    return;
  }
  for (auto run = first_rows_.from_index(first_draw); draws > 0; ++run) {
    const std::uint64_t samples = std::min(run->size() / stride_, draws);
    visit(run->first, samples);
    draws -= samples;
  }
}

}  // namespace stoker
