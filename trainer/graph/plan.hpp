// A graph as a back end takes it: steps in order, over buffers. Plain data.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "trainer/graph/graph.hpp"

namespace stoker::trainer {

// One pass over a box of places. At each it runs the instructions, and then writes its outputs or
// folds into them. An output may be the very array of an input that is read at the same strides.
struct MapKernel {
  static constexpr std::size_t kMostAxes = 8;
  static constexpr std::size_t kMostOperands = 24;
  static constexpr std::size_t kMostInstructions = 96;

  // One for each of the step's arrays.
  struct Operand {
    Element element;
    std::vector<std::int64_t> strides;  // in values, for each axis; they may be 0 or negative
  };
  struct Instruction {
    Function function;
    std::uint8_t arguments[3] = {};  // earlier instructions; of a load, the first is its operand
    bool as_integer = false;         // of a load
    float constant = 0;
  };
  // One that folds is dense float32, with a stride of 0 along just the folded axes.
  struct Output {
    std::uint8_t instruction;
    std::uint8_t operand;
    Fold fold = Fold::kNone;
  };

  std::vector<std::int64_t> extents;  // one or more, with neighbours merged where they can be
  std::vector<bool> is_folded;        // by axis
  std::vector<Operand> operands;
  std::vector<Instruction> instructions;
  std::vector<Output> outputs;
};

// C = A B for each of a batch, in row order. C is dense. Sums are float32 for any element.
struct MatrixProduct {
  struct Factor {
    bool is_transposed = false;  // A is stored as depth x rows, or B as columns x depth
    std::size_t leading = 0;     // from one stored row to the next
    std::size_t batch_stride = 0;
  };

  std::size_t rows;
  std::size_t columns;
  std::size_t depth;
  Factor a;
  Factor b;
  std::size_t batch = 1;
  bool accumulate = false;  // adds to C

  static MatrixProduct dense(std::size_t rows, std::size_t columns, std::size_t depth,
                             bool a_transposed = false, bool b_transposed = false) {
    return {rows,
            columns,
            depth,
            {a_transposed, a_transposed ? rows : depth},
            {b_transposed, b_transposed ? depth : columns}};
  }
};

using Work = std::variant<MapKernel, MatrixProduct, Convolution, Pooling, Gather, Recurrence>;

struct Buffer {
  Element element;
  std::size_t bytes;
  std::optional<Slot> slot;                         // if it is the caller's
  std::shared_ptr<const std::vector<float>> table;  // if it is constant
  std::size_t offset = 0;                           // else, in the arena

  bool is_in_arena() const { return !slot && !table; }
};

// Dense and aligned to 16 bytes, except for a MapKernel and a MatrixProduct.
struct Array {
  std::size_t buffer;
  std::size_t offset;  // of its first value, in bytes
  Element element;
  std::size_t values;  // from there to its last
};

struct Step {
  Work work;
  std::vector<Array> arrays;  // its inputs, and then its outputs
  std::size_t inputs = 0;
  std::string scope;
  std::optional<std::size_t> workspace;  // a buffer, if the back end wants one
  bool is_summed = false;                // over the ranks, in its last array, before the next step
};

struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
};

}  // namespace stoker::trainer
