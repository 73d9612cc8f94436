#pragma once

#include <compare>
#include <cstdint>

namespace stoker {

// Which rows a field takes for a sample, counted from the sample's first, which may be padding. A
// plain row is the default, and a window has a larger extent.
struct Selection {
  std::uint64_t offset = 0;
  std::uint64_t extent = 1;
  std::uint64_t step = 1;

  std::uint64_t row(std::uint64_t sample_row, std::uint64_t index = 0) const {
    return sample_row + offset + index * step;
  }
  std::uint64_t last_row(std::uint64_t sample_row) const { return row(sample_row, extent - 1); }
  // A sample is runs() runs of neighbouring rows.
  std::uint64_t rows_in_run() const { return step == 1 ? extent : 1; }
  std::uint64_t runs() const { return step == 1 ? 1 : extent; }

  auto operator<=>(const Selection&) const = default;
  void serialize(auto& archive) { archive(offset, extent, step); }
};

}  // namespace stoker
