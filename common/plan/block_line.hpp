// The pooled order's first half: blocks of rows, laid end to end anew for each pass.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/plan/plan.hpp"

namespace stoker {

// Rows that are stored alike: one file's part of the leading field.
struct ChunkedRows {
  std::uint64_t rows = 0;
  std::uint64_t chunk_rows = 1;
};

// The first row of each block, then the number of rows. A block is whole chunks, or an equal slice
// of one, and at most `block_rows` tall.
std::vector<std::uint64_t> cut_into_blocks(std::span<const ChunkedRows> files,
                                           std::uint64_t block_rows);

// The draws whose samples start in one block.
struct Block {
  std::uint64_t position = 0;  // of the first, in the pass
  std::uint64_t first_draw = 0;
  std::uint64_t draws = 0;
};

// In the order of their positions. Wherever the line is cut, each piece of `mixing` blocks has one
// from each stretch of the data.
std::vector<Block> lay_out_blocks(const Plan& plan, const SampleMap& samples,
                                  std::span<const std::uint64_t> block_starts, std::uint64_t pass);

// The same of blocks that are given in the order of their draws.
std::vector<Block> lay_out_blocks(const Plan& plan, std::vector<Block> blocks, std::uint64_t pass);

// Keeps the keys of a pass's different shuffles apart.
enum class Purpose : std::uint8_t {
  kAllSamples,
  kStretches,
  kBlocksOfStretch,
  kSamplesOfPool,
  kDraws
};
std::uint64_t key_for(Purpose purpose, const Plan& plan, std::uint64_t pass);

}  // namespace stoker
