// Where a stream's samples are. Three numberings meet here: a draw picks a sample, and a sample
// starts at a row. Both maps only ever go up. Without weights, draw n is sample n.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "common/row_set.hpp"
#include "common/spec/sample_spec.hpp"

namespace stoker {

// All that the planner knows of the samples.
struct SampleSummary {
  static constexpr std::uint64_t kStretch = 1024;

  std::uint64_t count = 0;
  std::uint64_t first_row = 0;
  std::uint64_t end_row = 0;  // after the last sample's last row
  Window window;
  std::uint64_t runs = 1;         // of samples whose first rows are the window's stride apart
  std::uint64_t most_breaks = 0;  // between runs, within any aligned kStretch samples
  bool is_weighted = false;
  std::uint64_t hash = 0;  // of the runs and the weights

  std::uint64_t centres = 0;  // the lengths of those lists
  std::uint64_t series = 0;

  // Workers need none of these.
  std::uint64_t volume = 0;  // under `patch`, of the parts that have samples
  std::uint64_t table_bytes = 0;
  std::uint64_t consumer_bytes = 0;  // of the lists of rows that it keeps

  std::uint64_t rows() const { return end_row - first_row; }
};

struct SampleTable {
  SampleSummary summary;
  RowSet first_rows;                       // at the window's stride
  std::vector<std::uint64_t> weight_ends;  // each sample's weight, added to those before it
  std::vector<std::uint64_t> centres;      // as Corners reads them
  std::vector<RowRange> series;            // if windows are padded

  // `bytes` has the summary's table_bytes.
  void write_to(std::span<std::byte> bytes) const;
};

// Reads a table where write_to put it.
class SampleMap {
 public:
  // Is given a sample's first row, and how many samples from it on follow at the window's stride.
  using VisitRun = std::function<void(std::uint64_t, std::uint64_t)>;

  SampleMap(const SampleSummary& summary, std::span<const std::byte> table);

  // Replaces draws by their samples' first rows. `key` says how a pass's draws fall.
  void find_rows(std::span<std::uint64_t> draws, std::uint64_t key) const;
  // How many draws have their first row before `row`.
  std::uint64_t draws_before(std::uint64_t row, std::uint64_t key) const;
  // Whether a sample spans any of those rows.
  bool takes_any(RowRange rows) const;
  bool has_sample_at(std::uint64_t row) const {
    return first_rows_.count_before(row + 1) > first_rows_.count_before(row);
  }
  // The rows that a sample's window may take.
  RowRange series_of(std::uint64_t row) const;
  std::span<const std::uint64_t> centres() const { return centres_; }
  void for_each_run(std::uint64_t first_draw, std::uint64_t draws, std::uint64_t key,
                    const VisitRun& visit) const;

 private:
  std::uint64_t point_of(std::uint64_t draw, std::uint64_t key) const;
  std::uint64_t weighted_sample_of(std::uint64_t draw, std::uint64_t key) const;

  std::uint64_t count_;
  std::uint64_t stride_;
  Window window_;
  RowSet first_rows_;
  std::span<const std::uint64_t> weight_ends_;
  std::span<const std::uint64_t> centres_;
  std::span<const RowRange> series_;
};

}  // namespace stoker
