// The operations of a graph, as plain data. ops/ makes them, and has their shapes and gradients.
#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "trainer/graph/function.hpp"
#include "trainer/graph/window.hpp"

namespace stoker::trainer {

// A place in one of the arrays that a program is given when it runs.
struct Slot {
  std::size_t array;
  std::size_t offset = 0;  // in bytes

  // Not <=>, which nvcc's C++17 lacks.
  bool operator==(const Slot& other) const {
    return array == other.array && offset == other.offset;
  }
  bool operator<(const Slot& other) const {
    return array != other.array ? array < other.array : offset < other.offset;
  }
};

struct Leaf {
  Slot slot;
};

struct Table {
  std::shared_ptr<const std::vector<float>> values;
};

// Its inputs all have its shape.
struct Map {
  Function function;
  float constant = 0;
};

// Along the axes on which its shape has 1.
struct Reduce {
  Fold fold;
};

// The four views cost no pass over memory.
struct Reshaping {};
struct Broadcast {};  // along the axes on which its input has 1
struct Permute {
  std::vector<std::size_t> order;
};

struct Stride {
  std::int64_t start = 0;
  std::int64_t step = 1;
};
// Where each axis of a smaller tensor lies in a larger one.
using Box = std::vector<Stride>;

struct Slice {
  Box box;
};

// Puts each input in its box, and zeros in the rest. No two boxes meet.
struct Assemble {
  std::vector<Box> boxes;
};

// Of (..., rows, depth) and (..., depth, columns).
struct MatMul {};

// The kernel is (window, channels / groups, filters), as in Keras.
struct Convolution {
  enum class Pass : std::uint8_t {
    kForward,   // of the input, the kernel and perhaps a bias
    kToInput,   // of the output's gradient and the kernel; also a transposed convolution
    kToKernel,  // of the input and the output's gradient
  };

  std::size_t samples;
  Window window;
  std::size_t channels;
  std::size_t filters;
  std::size_t groups = 1;
  Pass pass = Pass::kForward;
  bool has_bias = false;  // these two only going forward
  bool rectify = false;

  std::size_t input_values() const { return samples * window.input_positions() * channels; }
  std::size_t output_values() const { return samples * window.output_positions() * filters; }
  std::size_t kernel_values() const { return window.taps() * channels / groups * filters; }
};

enum class PoolingKind : std::uint8_t { kMax, kAverage };

// Padding takes no part, and of equal maxima the first wins. Going forward it also gives a memo,
// whose form is the back end's own. The gradient reads the output's gradient and that memo.
struct Pooling {
  std::size_t samples;
  Window window;
  std::size_t channels;
  PoolingKind kind;
  bool is_gradient = false;
};

// Copies a row of a table for each of `count` int32 ids. The gradient reads so many rows and the
// ids, and adds each row to its place in a table of zeros. An id outside the table has a row of
// zeros.
struct Gather {
  std::size_t count;
  std::size_t rows;
  std::size_t width;
  bool is_gradient = false;
};

enum class CellKind : std::uint8_t { kLstm, kGru };
// A cell's own activation; its gates' is the sigmoid.
enum class CellActivation : std::uint8_t { kTanh, kRelu, kLinear };

// Keras's cell, run from a state of zeros, in float32.
//
// Forward: (steps, samples, width), the kernel, the recurrent kernel and the bias give the states
// (steps, samples, units) and a memo. The gradient reads those four, the states, their gradient and
// the memo, which it spoils. It gives the gradients of the four, but may leave the unwanted unset.
struct Recurrence {
  std::size_t samples;
  std::size_t steps;
  std::size_t width;
  std::size_t units;
  CellKind cell;
  CellActivation activation = CellActivation::kTanh;
  bool is_gradient = false;
  bool wants_input = false;
  bool wants_weights = false;

  std::size_t gates() const { return cell == CellKind::kLstm ? 4 : 3; }
  std::size_t gate_floats() const { return gates() * units; }
  std::size_t bias_rows() const { return cell == CellKind::kLstm ? 1 : 2; }
};

// Its input, added up over the ranks. They all come to these in the same order.
struct RankSum {};

// A further result of the operation that is its input. They follow that at once, in order.
struct Part {};

// These three are their first input. They stand for a gradient that is cheaper or steadier than the
// one that would be derived, and their other inputs are for that.
struct StopGradient {};
struct Softmax {
  std::vector<std::size_t> axes;
};
struct Normalization {
  std::vector<std::size_t> axes;
};

using Operation = std::variant<Leaf, Table, Map, Reduce, Reshaping, Broadcast, Permute, Slice,
                               Assemble, MatMul, Convolution, Pooling, Gather, Recurrence, RankSum,
                               Part, StopGradient, Softmax, Normalization>;

}  // namespace stoker::trainer
