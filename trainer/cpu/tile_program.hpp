// Runs a fused kernel with no compiler at hand. Each instruction is a vector loop over a tile of
// some hundred values, so the registers stay in the first cache and choosing a loop costs little.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "trainer/cpu/vector_loops.hpp"
#include "trainer/graph/plan.hpp"

namespace stoker::trainer {

class TileProgram {
 public:
  using Extents = std::array<std::int64_t, MapKernel::kMostAxes>;

  // Its kernel has two axes at least, of which tiles take the last two.
  explicit TileProgram(MapKernel kernel);

  const MapKernel& kernel() const { return kernel_; }
  std::int64_t tile_rows() const { return tile_rows_; }
  std::int64_t tile_columns() const { return tile_columns_; }

  // Over the places from `first` to `end` along `axis`. It folds into what its outputs hold.
  void run(std::span<void* const> arrays, std::size_t axis, std::int64_t first,
           std::int64_t end) const;

 private:
  struct Line {
    FunctionLoop loop = nullptr;
    int place = -1;          // its register, unless it is read where it lies
    int direct_output = -1;  // the operand that it is computed into
  };
  class Pass;

  bool is_dense_in_tiles(std::size_t operand) const;
  void find_direct_output();
  void assign_registers();

  MapKernel kernel_;
  Extents index_strides_{};
  std::int64_t tile_rows_;
  std::int64_t tile_columns_;
  std::vector<Line> lines_;
  std::vector<int> accumulators_;  // by output: the register in which it gathers tiles, or -1
  int registers_ = 0;
};

}  // namespace stoker::trainer
