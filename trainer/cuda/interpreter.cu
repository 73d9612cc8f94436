// Runs a MapProgram. A block's threads all follow the same orders, so no branch on one diverges.
#include "trainer/cuda/grid.cuh"
#include "trainer/cuda/launch.hpp"

namespace stoker::trainer {
namespace {

constexpr unsigned kTreeBranches = 8;

template <typename Value, unsigned kCount>
struct alignas(sizeof(Value) * kCount < 16 ? sizeof(Value) * kCount : 16) Run {
  Value at[kCount];
};

// These two are long, and one copy serves every lane.
__attribute__((noinline)) __device__ float evaluate_apart(Function function, float a, float b,
                                                          float c) {
  return evaluate(function, a, b, c);
}

__attribute__((noinline)) __device__ float load_apart(Element element, bool as_integer,
                                                      const void* values, std::ptrdiff_t i) {
  return load(element, as_integer, values, i);
}

// One thread's view of the program. Its loops over lanes and axes are unrolled, so that their
// arrays can be registers.
template <unsigned kLanes>
class Interpreter {
 public:
  __device__ explicit Interpreter(const MapProgram& program) : program_(program) {}

  __device__ __forceinline__ void run() {
    const bool folds_neighbours = program_.axes[0].is_folded;
    const unsigned sharers = program_.folding_threads.value;
    std::uint32_t far = threadIdx.x;
    const std::uint32_t near =
        (folds_neighbours ? program_.folding_threads : program_.kept_threads).split(far);
    const std::uint32_t share = folds_neighbours ? near : far;
    const std::uint32_t kept =
        blockIdx.x * program_.kept_threads.value + (folds_neighbours ? far : near);
    const bool has_work = kept < program_.kept_groups;

    for (unsigned cell = 0; cell < program_.total_count; ++cell)
      write_cell(cell, each_lane(start_of(program_.totals[cell].fold)));
    for (std::uint32_t folded = blockIdx.y * sharers + share;
         has_work && folded < program_.folded_groups; folded += gridDim.y * sharers) {
      go_to(kept, folded);
      for (unsigned i = 0; i < program_.order_count; ++i) follow(program_.orders[i]);
    }
    if (program_.total_count == 0) return;
    join_shares(share, folds_neighbours ? 1 : program_.kept_threads.value);
    if (has_work && share == 0) store_totals(kept);
  }

 private:
  using Lanes = Run<float, kLanes>;
  using Halves = Run<std::uint16_t, kLanes>;
  using Order = MapProgram::Order;
  using Operand = MapProgram::Operand;
  using Action = MapProgram::Action;

  // Neighbouring threads have their pieces of a cell side by side, and so in different banks.
  static constexpr unsigned kPieceLanes = kLanes < 4 ? kLanes : 4;
  static constexpr unsigned kPieces = kLanes / kPieceLanes;
  using Piece = Run<float, kPieceLanes>;

  __device__ __forceinline__ static Piece& piece_of(unsigned cell, unsigned piece,
                                                    unsigned thread) {
    return reinterpret_cast<Piece*>(block_memory)[(cell * kPieces + piece) * blockDim.x + thread];
  }

  __device__ __forceinline__ static Lanes read_cell(unsigned cell, unsigned thread) {
    Piece pieces[kPieces];
#pragma unroll
    for (unsigned i = 0; i < kPieces; ++i) pieces[i] = piece_of(cell, i, thread);
    return lanes_of([&](unsigned i) { return pieces[i / kPieceLanes].at[i % kPieceLanes]; });
  }

  __device__ __forceinline__ static void write_cell(unsigned cell, const Lanes& lanes) {
    Piece pieces[kPieces];
#pragma unroll
    for (unsigned i = 0; i < kLanes; ++i) pieces[i / kPieceLanes].at[i % kPieceLanes] = lanes.at[i];
#pragma unroll
    for (unsigned i = 0; i < kPieces; ++i) piece_of(cell, i, threadIdx.x) = pieces[i];
  }

  template <typename Value>
  __device__ __forceinline__ static Lanes lanes_of(Value value) {
    Lanes lanes;
#pragma unroll
    for (unsigned i = 0; i < kLanes; ++i) lanes.at[i] = value(i);
    return lanes;
  }

  __device__ __forceinline__ static Lanes each_lane(float value) {
    return lanes_of([=](unsigned) { return value; });
  }

  __device__ __forceinline__ void go_to(std::uint32_t kept, std::uint32_t folded) {
#pragma unroll
    for (unsigned axis = 0; axis < MapProgram::kMostAxes; ++axis) {
      if (axis == program_.axis_count) break;
      const bool is_folded = program_.axes[axis].is_folded;
      std::uint32_t rest = is_folded ? folded : kept;
      place_[axis] = static_cast<std::int32_t>(program_.axes[axis].extent.split(rest));
      folded = is_folded ? rest : folded;
      kept = is_folded ? kept : rest;
    }
  }

  // Each term is one instruction, which widens as it multiplies.
  __device__ __forceinline__ std::ptrdiff_t offset_in(const Operand& operand) const {
    std::ptrdiff_t offset = 0;
#pragma unroll
    for (unsigned axis = 0; axis < MapProgram::kMostAxes; ++axis) {
      if (axis == program_.axis_count) break;
      offset += std::ptrdiff_t{place_[axis]} * operand.strides[axis];
    }
    return offset;
  }

  __device__ __forceinline__ Lanes indices() const {
    std::uint32_t first = 0;
#pragma unroll
    for (unsigned axis = 0; axis < MapProgram::kMostAxes; ++axis) {
      if (axis == program_.axis_count) break;
      first += place_[axis] * program_.axes[axis].index_stride;
    }
    return lanes_of([=](unsigned i) { return float_of(first + i); });
  }

  __device__ __forceinline__ Lanes load_lanes(const Operand& operand, bool as_integer) const {
    const std::ptrdiff_t first = offset_in(operand);
    const std::ptrdiff_t gap = operand.lane_stride;
    if (operand.element == (as_integer ? Element::kInt32 : Element::kFloat32)) {
      const float* values = static_cast<const float*>(operand.values) + first;
      if (operand.has_runs) return *reinterpret_cast<const Lanes*>(values);
      if (gap == 0) return each_lane(*values);
      return lanes_of([=](unsigned i) { return values[i * gap]; });
    }
    if (operand.element == Element::kBfloat16 && operand.has_runs && !as_integer) {
      const Halves halves = *reinterpret_cast<const Halves*>(
          static_cast<const std::uint16_t*>(operand.values) + first);
      return lanes_of([&](unsigned i) { return from_bfloat16(halves.at[i]); });
    }
    if (gap == 0) return each_lane(load_apart(operand.element, as_integer, operand.values, first));
    return lanes_of([&](unsigned i) {
      return load_apart(operand.element, as_integer, operand.values, first + i * gap);
    });
  }

  __device__ __forceinline__ void store_latest(const Operand& operand) const {
    const std::ptrdiff_t first = offset_in(operand);
    const std::ptrdiff_t gap = operand.lane_stride;
    if (!operand.has_runs) {
#pragma unroll
      for (unsigned i = 0; i < kLanes; ++i)
        store(operand.element, latest_.at[i], operand.values, first + i * gap);
    } else if (operand.element == Element::kBfloat16) {
      Halves halves;
#pragma unroll
      for (unsigned i = 0; i < kLanes; ++i) halves.at[i] = to_bfloat16(latest_.at[i]);
      *reinterpret_cast<Halves*>(static_cast<std::uint16_t*>(operand.values) + first) = halves;
    } else {
      *reinterpret_cast<Lanes*>(static_cast<float*>(operand.values) + first) = latest_;
    }
  }

  __device__ __forceinline__ Lanes fetch(unsigned source) const {
    if (source == MapProgram::kLatest) return latest_;
    if (source < MapProgram::kFirstConstant) return read_cell(source, threadIdx.x);
    return each_lane(program_.constants[source - MapProgram::kFirstConstant]);
  }

  template <Function kFunction>
  __device__ __forceinline__ Lanes apply(const Order& order) const {
    const Lanes a = fetch(order.sources[0]);
    const Lanes b = arity_of(kFunction) > 1 ? fetch(order.sources[1]) : a;
    const Lanes c = arity_of(kFunction) > 2 ? fetch(order.sources[2]) : a;
    return lanes_of([&](unsigned i) { return evaluate(kFunction, a.at[i], b.at[i], c.at[i]); });
  }

  // The functions of most steps have code of their own.
  __device__ __forceinline__ Lanes compute(const Order& order) const {
    switch (order.function) {
      case Function::kRoundToBfloat16: return apply<Function::kRoundToBfloat16>(order);
      case Function::kNegate: return apply<Function::kNegate>(order);
      case Function::kRelu: return apply<Function::kRelu>(order);
      case Function::kSqrt: return apply<Function::kSqrt>(order);
      case Function::kExp: return apply<Function::kExp>(order);
      case Function::kAdd: return apply<Function::kAdd>(order);
      case Function::kSubtract: return apply<Function::kSubtract>(order);
      case Function::kMultiply: return apply<Function::kMultiply>(order);
      case Function::kDivide: return apply<Function::kDivide>(order);
      case Function::kMaximum: return apply<Function::kMaximum>(order);
      case Function::kMinimum: return apply<Function::kMinimum>(order);
      case Function::kLess: return apply<Function::kLess>(order);
      case Function::kGate: return apply<Function::kGate>(order);
      case Function::kBelow: return apply<Function::kBelow>(order);
      case Function::kMultiplyAdd: return apply<Function::kMultiplyAdd>(order);
      case Function::kSelect: return apply<Function::kSelect>(order);
      case Function::kDraw: return apply<Function::kDraw>(order);
      default: break;
    }
    const Function function = order.function;
    const Lanes a = fetch(order.sources[0]);
    const Lanes b = arity_of(function) > 1 ? fetch(order.sources[1]) : a;
    const Lanes c = arity_of(function) > 2 ? fetch(order.sources[2]) : a;
    return lanes_of(
        [&](unsigned i) { return evaluate_apart(function, a.at[i], b.at[i], c.at[i]); });
  }

  __device__ __forceinline__ void follow(const Order& order) {
    if (order.action == Action::kCompute) {
      latest_ = compute(order);
    } else if (order.action == Action::kStore) {
      latest_ = fetch(order.sources[0]);
      store_latest(program_.operands[order.operand]);
    } else if (order.action == Action::kIndex) {
      latest_ = indices();
    } else {
      latest_ = load_lanes(program_.operands[order.operand], order.action == Action::kLoadInteger);
    }
    if (order.target != MapProgram::kLatest) write_cell(order.target, latest_);
  }

  // A tree and no atomics, so the order is fixed. The threads that share a result are `gap` apart.
  __device__ __forceinline__ void join_shares(unsigned share, unsigned gap) const {
    for (unsigned left = program_.folding_threads.value; left > 1;) {
      const unsigned joiners = (left + kTreeBranches - 1) / kTreeBranches;
      __syncthreads();
      for (unsigned cell = 0; share < joiners && cell < program_.total_count; ++cell) {
        const Fold fold = program_.totals[cell].fold;
        Lanes total = read_cell(cell, threadIdx.x);
        for (unsigned apart = joiners; apart < left; apart += joiners) {
          const Lanes other = read_cell(cell, threadIdx.x + apart * gap);
          total = lanes_of([&](unsigned i) { return join(fold, total.at[i], other.at[i]); });
        }
        write_cell(cell, total);
      }
      left = joiners;
    }
  }

  __device__ __forceinline__ void store_totals(std::uint32_t kept) {
    go_to(kept, 0);
    for (unsigned cell = 0; cell < program_.total_count; ++cell) {
      const Operand& operand = program_.operands[program_.totals[cell].operand];
      float* results = static_cast<float*>(operand.values) + offset_in(operand) +
                       blockIdx.y * program_.slice_stride;
      const Lanes total = read_cell(cell, threadIdx.x);
      float joined = total.at[0];
#pragma unroll
      for (unsigned i = 1; i < kLanes; ++i) {
        if (program_.axes[0].is_folded) {
          joined = join(program_.totals[cell].fold, joined, total.at[i]);
        } else {
          results[i] = total.at[i];
        }
      }
      results[0] = joined;
    }
  }

  const MapProgram& program_;
  std::int32_t place_[MapProgram::kMostAxes] = {};
  Lanes latest_ = {};
};

// Without __grid_constant__, each thread would have a copy of the program to take addresses in.
template <unsigned kLanes>
__global__ void __launch_bounds__(MapProgram::kMostThreads)
    interpret(const MapProgram __grid_constant__ program) {
  Interpreter<kLanes>(program).run();
}

}  // namespace

cudaError_t launch_program(const MapProgram& program, cudaStream_t stream) {
  const Grid grid{dim3(blocks_for(program.kept_groups, program.kept_threads.value), program.slices),
                  program.threads(), program.threads() * program.thread_bytes()};
  const auto narrow = program.lanes == 4 ? interpret<4> : interpret<1>;
  return start_grid(program.lanes == 8 ? interpret<8> : narrow, grid, stream, program);
}

}  // namespace stoker::trainer
