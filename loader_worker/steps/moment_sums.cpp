#include "loader_worker/steps/moment_sums.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "common/os/vector_level.hpp"

namespace stoker {
namespace {

[[gnu::always_inline]] inline void add_value(double value, double& pivot, double& count,
                                             double& sum, double& squares) {
  const bool is_present = !std::isnan(value);
  pivot = count == 0 ? value : pivot;
  const double difference = is_present ? value - pivot : 0;
  count += is_present ? 1 : 0;
  sum += difference;
  squares += difference * difference;
}

}  // namespace

void MomentSums::begin(const Channels& channels) {
  channels_ = channels;
  for (std::vector<double>* sums : {&pivots_, &counts_, &sums_, &squares_})
    sums->assign(channels.count, 0);
}

void MomentSums::add(std::span<const double> values) {
  if (channels_.stride == 1 && channels_.count > 1) {
    return vectorised([values, width = channels_.count, pivots = pivots_.data(),
                       counts = counts_.data(), sums = sums_.data(), squares = squares_.data()] {
      for (std::size_t line = 0; line < values.size(); line += width) {
#pragma GCC ivdep
        for (std::size_t i = 0; i < width; ++i)
          add_value(values[line + i], pivots[i], counts[i], sums[i], squares[i]);
      }
    });
  }
  const std::size_t run = channels_.count == 1 ? values.size() : channels_.stride;
  for (std::size_t first = 0; first < values.size(); first += run) {
    const std::size_t i = first / run % channels_.count;
    auto [pivot, count, sum, squares] = std::tuple(pivots_[i], counts_[i], sums_[i], squares_[i]);
    for (const double value : values.subspan(first, run))
      add_value(value, pivot, count, sum, squares);
    std::tie(pivots_[i], counts_[i], sums_[i], squares_[i]) =
        std::tuple(pivot, count, sum, squares);
  }
}

void MomentSums::write(std::byte* target) const {
  for (std::size_t i = 0; i < channels_.count; ++i) {
    const double shift = counts_[i] > 0 ? sums_[i] / counts_[i] : 0;
    const Moments moments{counts_[i], counts_[i] > 0 ? pivots_[i] + shift : 0,
                          std::max(squares_[i] - shift * sums_[i], 0.0)};
    std::memcpy(target + i * sizeof moments, &moments, sizeof moments);
  }
}

}  // namespace stoker
