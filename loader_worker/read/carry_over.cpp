#include "loader_worker/read/carry_over.hpp"

#include <algorithm>

#include "common/search.hpp"

namespace stoker {

std::vector<RowRun> find_carried(const RowRun& last_run, std::span<const RowRun> next_runs,
                                 std::span<const ArrayRows> arrays, std::uint64_t most_rows) {
  std::vector<RowRun> carried;
  if (arrays.empty()) return carried;
  const std::uint64_t last_row = last_run.end_row() - 1;
  const ArrayRows& array = *last_up_to(arrays, &ArrayRows::first_row, last_row);
  const std::uint64_t band_start =
      array.first_row + round_down(last_row - array.first_row, array.chunk_rows);
  const std::uint64_t band_end =
      std::min(band_start + array.chunk_rows, array.first_row + array.rows);
  for (const RowRun& run : next_runs) {
    if (run.end_row() <= band_start || run.first_row >= band_end || run.place >= most_rows) break;
    const std::uint64_t rows =
        std::min({run.rows, band_end - run.first_row, most_rows - run.place});
    carried.push_back({run.first_row, rows, run.place});
    if (rows < run.rows) break;
  }
  return carried;
}

void drop_places(std::vector<RowRun>& runs, std::uint64_t places) {
  std::erase_if(runs, [&](const RowRun& run) { return run.end_place() <= places; });
  for (RowRun& run : runs) {
    const std::uint64_t dropped = places - std::min(places, run.place);
    run = {run.first_row + dropped, run.rows - dropped, run.place + dropped - places};
  }
}

}  // namespace stoker
