// Where a stream's samples are. Three numberings meet here: a draw picks a sample, and a sample
// starts at a row. Both maps only ever go up. Without weights, draw n is sample n.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/spec/sample_spec.hpp"

namespace stoker {

// Samples whose first rows are a window's stride apart. It ends where the next one starts.
struct SampleRun {
  std::uint64_t first_sample = 0;
  std::uint64_t first_row = 0;
};

// All that the planner knows of the samples.
struct SampleSummary {
  static constexpr std::uint64_t kStretch = 1024;

  std::uint64_t count = 0;
  std::uint64_t first_row = 0;
  std::uint64_t end_row = 0;  // after the last sample's last row
  Window window;
  std::uint64_t runs = 1;
  std::uint64_t most_breaks = 0;  // between runs, within any aligned kStretch samples
  bool is_weighted = false;
  std::uint64_t hash = 0;  // of the runs and the weights

  std::uint64_t rows() const { return end_row - first_row; }
  std::uint64_t table_bytes() const {
    return runs * sizeof(SampleRun) + (is_weighted ? 8 * count : 0);
  }
};

struct SampleTable {
  SampleSummary summary;
  std::vector<SampleRun> runs;
  std::vector<std::uint64_t> weight_ends;  // each sample's weight, added to those before it

  // `bytes` has the summary's table_bytes().
  void write_to(std::span<std::byte> bytes) const;
};

// Reads a table where write_to put it.
class SampleMap {
 public:
  SampleMap(const SampleSummary& summary, std::span<const std::byte> table);

  // Replaces draws by their samples' first rows. `key` says how a pass's draws fall.
  void find_rows(std::span<std::uint64_t> draws, std::uint64_t key) const;
  // How many draws have their first row before `row`.
  std::uint64_t draws_before(std::uint64_t row, std::uint64_t key) const;

  // The first row of `draw`, and how many draws from it on follow at the window's stride.
  std::pair<std::uint64_t, std::uint64_t> run_from(std::uint64_t draw, std::uint64_t key) const;

 private:
  std::uint64_t point_of(std::uint64_t draw, std::uint64_t key) const;
  std::uint64_t sample_of(std::uint64_t draw, std::uint64_t key) const;
  std::uint64_t end_of(const SampleRun* run) const;

  std::uint64_t count_;
  std::uint64_t stride_;
  std::span<const SampleRun> runs_;
  std::span<const std::uint64_t> weight_ends_;
};

// The last of `items` whose key is at most `value`. It has no branches, as values come in random
// order.
template <typename Item>
const Item* last_up_to(std::span<const Item> items, std::uint64_t Item::* key,
                       std::uint64_t value) {
  const Item* first = items.data();
  for (std::size_t count = items.size(); count > 1; count -= count / 2) {
    first += first[count / 2].*key <= value ? count / 2 : 0;
  }
  return first;
}

}  // namespace stoker
