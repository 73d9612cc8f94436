// A MapKernel as the GPU's interpreter takes it, in the parameters of a launch.
//
// A thread works on a group of `lanes` neighbours along the innermost axis, so one reading of an
// order serves them all. Its latest result stays in the processor's registers, which can't be
// chosen by number. Values that it needs later go to numbered cells in the block's shared memory.
#pragma once

#include "trainer/cuda/divisor.hpp"
#include "trainer/graph/function.hpp"

namespace stoker::trainer {

struct MapProgram {
  static constexpr unsigned kMostAxes = 8;
  static constexpr unsigned kMostOperands = 24;
  static constexpr unsigned kMostConstants = 96;
  static constexpr unsigned kMostOrders = kMostConstants + kMostOperands;
  static constexpr unsigned kMostThreads = 256;

  // A value is in a cell, which is a number below these, or among the constants, or the latest.
  static constexpr std::uint8_t kFirstConstant = 128;
  static constexpr std::uint8_t kLatest = 255;

  enum class Action : std::uint8_t { kCompute, kLoad, kLoadInteger, kIndex, kStore };

  struct alignas(8) Order {
    Action action;
    Function function;
    std::uint8_t operand;
    std::uint8_t sources[3];
    std::uint8_t target;  // a cell that is to keep the result, or kLatest
  };
  // The innermost is the first, and counts groups.
  struct Axis {
    Divisor extent;
    std::uint32_t index_stride;
    bool is_folded;
  };
  struct Operand {
    void* values;
    std::int32_t strides[kMostAxes];
    std::int32_t lane_stride;
    Element element;
    bool has_runs;  // each group's values lie side by side, aligned for one access
  };
  // The first cells hold these.
  struct Total {
    std::uint8_t operand;
    Fold fold;
  };

  Order orders[kMostOrders];
  Operand operands[kMostOperands];
  Axis axes[kMostAxes];
  float constants[kMostConstants];
  Total totals[kMostOperands];
  unsigned order_count;
  unsigned axis_count;
  unsigned total_count;
  unsigned cell_count;
  unsigned lanes;  // 1, 4 or 8

  // A block takes `kept_threads` of the groups along the axes that are kept. `folding_threads`
  // share out what is folded into each, and so do the grid's rows, which are called slices.
  std::uint32_t kept_groups;
  std::uint32_t folded_groups;
  Divisor kept_threads;
  Divisor folding_threads;
  unsigned slices;
  std::size_t slice_stride;  // from one's totals to the next one's

  unsigned threads() const { return kept_threads.value * folding_threads.value; }
  std::size_t thread_bytes() const { return sizeof(float) * cell_count * lanes; }
};

static_assert(sizeof(MapProgram) <= 4096, "all that a launch may carry");

}  // namespace stoker::trainer
