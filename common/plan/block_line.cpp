#include "common/plan/block_line.hpp"

#include <algorithm>
#include <utility>

#include "common/arithmetic.hpp"
#include "common/plan/permutation.hpp"

namespace stoker {
namespace {

std::vector<Block> blocks_in_order_of_rows(const Plan& plan, const SampleMap& samples,
                                           std::span<const std::uint64_t> block_starts,
                                           std::uint64_t pass) {
  const std::uint64_t key = key_for(Purpose::kDraws, plan, pass);
  std::vector<Block> blocks;
  std::uint64_t first = 0;
  for (const std::uint64_t row : block_starts) {
    const std::uint64_t end = samples.draws_before(row, key);
    if (end == first || (end - first < plan.pools.least_block_samples && end < plan.samples.count))
      continue;
    blocks.push_back({0, first, end - first});
    first = end;
  }
  return blocks;
}

}  // namespace

std::uint64_t key_for(Purpose purpose, const Plan& plan, std::uint64_t pass) {
  return derive_key({static_cast<std::uint64_t>(purpose), plan.seed, pass});
}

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

std::vector<Block> lay_out_blocks(const Plan& plan, const SampleMap& samples,
                                  std::span<const std::uint64_t> block_starts, std::uint64_t pass) {
  return lay_out_blocks(plan, blocks_in_order_of_rows(plan, samples, block_starts, pass), pass);
}

// The stretches take turns in a fixed rotation. One with more blocks comes round a little more
// often.
std::vector<Block> lay_out_blocks(const Plan& plan, std::vector<Block> blocks, std::uint64_t pass) {
  const std::uint64_t stretches = std::min<std::uint64_t>(plan.pools.mixing, blocks.size());
  const Permutation rotation(stretches, key_for(Purpose::kStretches, plan, pass));
  for (std::uint64_t stretch = 0, first = 0; stretch < stretches; ++stretch) {
    const std::uint64_t end_draw = share_start(plan.samples.count, stretch + 1, stretches);
    const std::uint64_t end =
        std::ranges::lower_bound(blocks, end_draw, {}, &Block::first_draw) - blocks.begin();
    const std::uint64_t count = end - first;
    const std::uint64_t phase = rotation.at(stretch);
    const Permutation turns(count,
                            derive_key({key_for(Purpose::kBlocksOfStretch, plan, pass), stretch}));
    for (std::uint64_t turn = 0; turn < count; ++turn) {
      // Until the sort, this is how far along the line the block belongs.
      blocks[first + turns.at(turn)].position = share_start(
          std::uint64_t{1} << 62, 2 * (turn * stretches + phase) + 1, 2 * count * stretches);
    }
    first = end;
  }
  std::ranges::sort(blocks, {},
                    [](const Block& block) { return std::pair(block.position, block.first_draw); });
  std::uint64_t position = 0;
  for (Block& block : blocks) block.position = std::exchange(position, position + block.draws);
  return blocks;
}

}  // namespace stoker
