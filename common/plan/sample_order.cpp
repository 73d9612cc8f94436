#include "common/plan/sample_order.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/arithmetic.hpp"
#include "common/plan/permutation.hpp"

namespace stoker {
namespace {

// Keeps the keys of different shuffles apart.
enum Purpose : std::uint8_t { kAllSamples, kStretches, kBlocksOfStretch, kSamplesOfPool };

// The run that holds `place`. A search without branches: places arrive in random order.
const RowRun* run_holding(std::span<const RowRun> runs, std::uint64_t place) {
  const RowRun* first = runs.data();
  for (std::size_t count = runs.size(); count > 1; count -= count / 2) {
    first += first[count / 2].place <= place ? count / 2 : 0;
  }
  return first;
}

}  // namespace

std::vector<std::uint64_t> cut_into_blocks(std::span<const ChunkedRows> files,
                                           std::uint64_t block_rows) {
  std::vector<std::uint64_t> starts{0};
  std::uint64_t file_start = 0;
  for (const ChunkedRows& file : files) {
    const std::uint64_t band = std::max(file.chunk_rows, round_down(block_rows, file.chunk_rows));
    for (std::uint64_t row = 0; row < file.rows; row += band) {
      const std::uint64_t rows = std::min(band, file.rows - row);
      const std::uint64_t slices = divide_up(rows, block_rows);
      for (std::uint64_t slice = 1; slice <= slices; ++slice) {
        starts.push_back(file_start + row + share_start(rows, slice, slices));
      }
    }
    file_start += file.rows;
  }
  return starts;
}

SampleOrder::SampleOrder(const Plan& plan, std::vector<std::uint64_t> block_starts)
    : plan_(plan), block_starts_(std::move(block_starts)) {}

const BatchOrder& SampleOrder::batch(std::uint64_t number) {
  const Positions positions = batch_positions(plan_, number);
  batch_.rows.resize(positions.count);
  if (plan_.pools.count > 0) {
    batch_.places.resize(positions.count);
    batch_.pools = pools_of_batch(plan_, number);
  }
  if (plan_.order == Order::kGlobal) {
    Permutation(plan_.samples, derive_key({kAllSamples, plan_.seed, positions.pass}))
        .fill(positions.first, batch_.rows);
  } else if (plan_.order == Order::kPooled) {
    order_pooled_batch(positions);
  } else {
    std::iota(batch_.rows.begin(), batch_.rows.end(), positions.first);
    if (plan_.pools.count == 0) return batch_;
    const Positions pool = pool_positions(plan_, batch_.pools.first);
    batch_.in_first_pool = std::min(positions.end(), pool.end()) - positions.first;
    const auto boundary = batch_.places.begin() + static_cast<std::ptrdiff_t>(batch_.in_first_pool);
    std::iota(batch_.places.begin(), boundary, positions.first - pool.first);
    std::iota(boundary, batch_.places.end(), 0);
  }
  return batch_;
}

void SampleOrder::order_pooled_batch(const Positions& positions) {
  const Positions held = pool_positions(plan_, batch_.pools.first);
  Permutation(held.count, derive_key({kSamplesOfPool, plan_.seed, held.pass, held.first}))
      .fill(positions.first - held.first, batch_.places);
  batch_.in_first_pool = positions.count;
  const std::span<const RowRun> runs = pool(batch_.pools.first);
  for (std::size_t sample = 0; sample < positions.count; ++sample) {
    const RowRun* run = run_holding(runs, batch_.places[sample]);
    batch_.rows[sample] = run->first_row + (batch_.places[sample] - run->place);
  }
}

std::span<const RowRun> SampleOrder::pool(std::uint64_t number) {
  KnownPool& known = pools_[number % pools_.size()];
  if (known.number == number) return known.runs;
  known.number = number;
  const Positions held = pool_positions(plan_, number);
  if (plan_.order != Order::kPooled) return known.runs = {{held.first, held.count, 0}};

  lay_out_blocks(held.pass);
  known.runs.clear();
  const RowRun* block = run_holding(line_, held.first);
  for (std::uint64_t position = held.first; position < held.end(); ++block) {
    const std::uint64_t rows = std::min(block->end_place(), held.end()) - position;
    known.runs.push_back(
        {block->first_row + (position - block->place), rows, position - held.first});
    position += rows;
  }
  return known.runs;
}

// The stretches take turns in a fixed rotation, so wherever the line is cut, a pool gets its share
// of each. A stretch with more blocks than another comes round a little more often.
void SampleOrder::lay_out_blocks(std::uint64_t pass) {
  if (line_pass_ == pass) return;
  line_pass_ = pass;
  const std::uint64_t blocks = block_starts_.size() - 1;
  const std::uint64_t stretches = std::min<std::uint64_t>(plan_.pools.mixing, blocks);
  const Permutation rotation(stretches, derive_key({kStretches, plan_.seed, pass}));
  line_.clear();
  line_.reserve(blocks);
  for (std::uint64_t stretch = 0, first = 0; stretch < stretches; ++stretch) {
    const std::uint64_t end_row = share_start(plan_.samples, stretch + 1, stretches);
    const std::uint64_t end =
        std::ranges::lower_bound(block_starts_, end_row) - block_starts_.begin();
    const std::uint64_t count = end - first;
    const std::uint64_t phase = rotation.at(stretch);
    const Permutation turns(count, derive_key({kBlocksOfStretch, plan_.seed, pass, stretch}));
    for (std::uint64_t turn = 0; turn < count; ++turn) {
      const std::uint64_t block = first + turns.at(turn);
      // Until the sort, `place` is how far along the line the block belongs.
      const std::uint64_t along = share_start(
          std::uint64_t{1} << 62, 2 * (turn * stretches + phase) + 1, 2 * count * stretches);
      line_.push_back(
          {block_starts_[block], block_starts_[block + 1] - block_starts_[block], along});
    }
    first = end;
  }
  std::ranges::sort(line_, {},
                    [](const RowRun& run) { return std::pair(run.place, run.first_row); });
  std::uint64_t place = 0;
  for (RowRun& block : line_) block.place = std::exchange(place, place + block.rows);
}

}  // namespace stoker
