// The innermost loops, in vector code that is chosen at run time.
#pragma once

#include "trainer/device/cell_kernels.hpp"

namespace stoker::trainer {

// `out` may be one of the others.
using FunctionLoop = void (*)(float* out, const float* a, const float* b, const float* c,
                              std::size_t count);
FunctionLoop loop_of(Function function);

// Rows of an array, in values. In a register they follow each other.
struct Tile {
  std::ptrdiff_t rows;
  std::ptrdiff_t columns;
  std::ptrdiff_t row_stride;
  std::ptrdiff_t column_stride;
};

void load_tile(Element element, bool as_integer, const void* from, const Tile& tile, float* to);
void store_tile(const float* from, Element element, void* to, const Tile& tile);
// Joins each value to its place. The columns' stride is 0 or 1.
void fold_tile(Fold fold, const float* from, float* to, const Tile& tile);
void count_tile(std::uint32_t first, const Tile& tile, float* to);

void run_cell_rows(const CellKernel& kernel, std::size_t first, std::size_t end);

}  // namespace stoker::trainer
