#include "common/plan/sample_map.hpp"

#include <algorithm>

#include "common/arithmetic.hpp"
#include "common/plan/permutation.hpp"

namespace stoker {

void SampleTable::write_to(std::span<std::byte> bytes) const {
  const auto after_runs = std::ranges::copy(std::as_bytes(std::span(runs)), bytes.begin()).out;
  std::ranges::copy(std::as_bytes(std::span(weight_ends)), after_runs);
}

SampleMap::SampleMap(const SampleSummary& summary, std::span<const std::byte> table)
    : count_(summary.count),
      stride_(summary.window.stride),
      runs_(reinterpret_cast<const SampleRun*>(table.data()), summary.runs),
      weight_ends_(reinterpret_cast<const std::uint64_t*>(table.data() + runs_.size_bytes()),
                   summary.is_weighted ? summary.count : 0) {}

// The weights lie end to end, cut into as many equal strata as there are draws, and each draw is a
// random point of its stratum. So every pass keeps the proportions, to within two draws a sample.
std::uint64_t SampleMap::point_of(std::uint64_t draw, std::uint64_t key) const {
  const std::uint64_t stratum = weight_ends_.back() / count_;
  return draw * stratum + derive_key({key, draw}) % stratum;
}

std::uint64_t SampleMap::sample_of(std::uint64_t draw, std::uint64_t key) const {
  if (weight_ends_.empty()) return draw;
  return std::ranges::upper_bound(weight_ends_, point_of(draw, key)) - weight_ends_.begin();
}

std::uint64_t SampleMap::end_of(const SampleRun* run) const {
  return run == &runs_.back() ? count_ : run[1].first_sample;
}

void SampleMap::find_rows(std::span<std::uint64_t> draws, std::uint64_t key) const {
  if (runs_.size() == 1 && weight_ends_.empty()) {
    const std::uint64_t first_row = runs_.front().first_row;
    for (const std::uint64_t stride = stride_; std::uint64_t& value : draws)
      value = first_row + value * stride;
    return;
  }
  for (std::uint64_t& value : draws) {
    const std::uint64_t sample = sample_of(value, key);
    const SampleRun* run = last_up_to(runs_, &SampleRun::first_sample, sample);
    value = run->first_row + (sample - run->first_sample) * stride_;
  }
}

std::uint64_t SampleMap::draws_before(std::uint64_t row, std::uint64_t key) const {
  const SampleRun* run = last_up_to(runs_, &SampleRun::first_row, row);
  if (row <= run->first_row && run == runs_.data()) return 0;
  const std::uint64_t samples =
      std::min(end_of(run), run->first_sample + divide_up(row - run->first_row, stride_));
  if (weight_ends_.empty()) return samples;
  const std::uint64_t boundary = weight_ends_[samples - 1];
  const std::uint64_t draw = boundary / (weight_ends_.back() / count_);
  return std::min(count_, draw + (point_of(draw, key) < boundary ? 1 : 0));
}

std::pair<std::uint64_t, std::uint64_t> SampleMap::run_from(std::uint64_t draw,
                                                            std::uint64_t key) const {
  const std::uint64_t sample = sample_of(draw, key);
  const SampleRun* run = last_up_to(runs_, &SampleRun::first_sample, sample);
  return {run->first_row + (sample - run->first_sample) * stride_,
          weight_ends_.empty() ? end_of(run) - sample : 1};
}

}  // namespace stoker
