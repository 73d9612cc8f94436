#include "trainer/cuda/interpreted_task.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "trainer/cuda/launch.hpp"
#include "trainer/cuda/map_orders.hpp"
#include "trainer/cuda/status.hpp"
#include "trainer/graph/memory_plan.hpp"

namespace stoker::trainer {
namespace {

constexpr std::size_t kWarpThreads = 32;
constexpr std::size_t kBusyThreads = 1 << 17;  // about a thousand for each of an H100's processors
constexpr std::size_t kMostBlockBytes = 48 << 10;
constexpr std::size_t kModestBlockBytes = 24 << 10;  // several such blocks share a processor
constexpr std::size_t kLeastValuesForWideGroups = 1 << 15;
constexpr std::size_t kCachedValues = 1 << 18;
// A thread's turns each wait for memory, and about so many take as long as another launch.
constexpr std::size_t kMostTurnsWithoutSlices = 8;
constexpr std::size_t kLeastTurnsInASlice = 4;
constexpr std::size_t kMostSlices = 1024;

std::size_t parts_of(std::size_t count, std::size_t part) {
  return (count + part - 1) / part;
}

std::int32_t as_stride(std::int64_t stride) {
  return stride < 0 ? -as_int(-stride) : as_int(stride);
}

// Its first arrays have a row of totals for each slice.
MapKernel joining_kernel(const MapProgram& sliced) {
  const auto results = static_cast<std::int64_t>(sliced.slice_stride);
  MapKernel kernel{{sliced.slices, results}, {true, false}};
  kernel.operands.resize(sliced.total_count, {Element::kFloat32, {results, 1}});
  for (unsigned i = 0; i < sliced.total_count; ++i) {
    const auto own = static_cast<std::uint8_t>(i);
    kernel.instructions.push_back({Function::kLoad, {own}});
    kernel.outputs.push_back(
        {own, static_cast<std::uint8_t>(kernel.operands.size()), sliced.totals[i].fold});
    kernel.operands.push_back({Element::kFloat32, {0, 1}});
  }
  return kernel;
}

class InterpretedTask final : public Task {
 public:
  InterpretedTask(cudaStream_t stream, const MapKernel& kernel, bool may_slice) : stream_(stream) {
    for (const std::int64_t extent : kernel.extents) values_ *= extent;
    write_orders(kernel, program_);
    choose_lanes(kernel.extents.back());
    describe_axes(kernel);
    choose_threads();
    program_.slices = 1;
    if (may_slice && program_.total_count <= MapKernel::kMostOperands / 2) choose_slices();
    if (program_.slices > 1)
      join_ = std::make_unique<InterpretedTask>(stream, joining_kernel(program_), false);
  }

  std::size_t workspace_bytes() const override {
    return join_ ? program_.total_count * partial_bytes() : 0;
  }

  void run(std::span<void* const> arrays, std::byte* workspace) override {
    for (std::size_t i = 0; i < arrays.size(); ++i) bind(program_.operands[i], arrays[i]);
    std::array<void*, MapKernel::kMostOperands> joined{};
    const std::size_t totals = join_ ? program_.total_count : 0;
    for (std::size_t i = 0; i < totals; ++i) {
      const std::size_t operand = program_.totals[i].operand;
      joined[i] = program_.operands[operand].values = workspace + i * partial_bytes();
      joined[totals + i] = arrays[operand];
    }
    check(launch_program(program_, stream_), "start a kernel");
    if (join_) join_->run(std::span(joined).first(2 * totals), nullptr);
  }

 private:
  // No group is cut short, so the interpreter never asks which lanes count.
  void choose_lanes(std::int64_t innermost) {
    for (const unsigned lanes : {8, 4, 1}) {
      program_.lanes = lanes;
      if (innermost % lanes == 0 && (lanes < 8 || values_ >= kLeastValuesForWideGroups) &&
          kWarpThreads * program_.thread_bytes() <= kMostBlockBytes) {
        return;
      }
    }
  }

  void describe_axes(const MapKernel& kernel) {
    std::size_t kept = 1;
    std::size_t folded = 1;
    std::size_t inner_values = 1;
    for (std::size_t from = kernel.extents.size(); from-- > 0;) {
      const unsigned axis = program_.axis_count++;
      const unsigned unit = axis == 0 ? program_.lanes : 1;
      const std::size_t extent = kernel.extents[from] / unit;
      program_.axes[axis] = {Divisor::of(as_int(extent)),
                             static_cast<std::uint32_t>(inner_values * unit),
                             kernel.is_folded[from]};
      inner_values *= kernel.extents[from];
      (kernel.is_folded[from] ? folded : kept) *= extent;
      for (std::size_t i = 0; i < kernel.operands.size(); ++i)
        program_.operands[i].strides[axis] = as_stride(kernel.operands[i].strides[from] * unit);
    }
    for (std::size_t i = 0; i < kernel.operands.size(); ++i) {
      program_.operands[i].element = kernel.operands[i].element;
      program_.operands[i].lane_stride = as_stride(kernel.operands[i].strides.back());
    }
    program_.kept_groups = as_int(kept);
    program_.folded_groups = as_int(folded);
    program_.slice_stride = kept * (kernel.is_folded.back() ? 1 : program_.lanes);
  }

  // Neighbouring threads take neighbouring groups, whether those are folded or kept. Beyond that,
  // threads share a result only while the GPU would otherwise have too few of them.
  void choose_threads() {
    std::size_t threads = MapProgram::kMostThreads;
    while (threads > kWarpThreads && threads * program_.thread_bytes() > kModestBlockBytes)
      threads /= 2;
    const std::size_t neighbours =
        std::min<std::size_t>((values_ > kCachedValues ? 64 : 8) / program_.lanes, kWarpThreads);
    const std::size_t kept = std::bit_ceil(program_.kept_groups);
    const bool folds_neighbours = program_.axes[0].is_folded;
    const std::size_t folding =
        std::min({std::max(parts_of(kBusyThreads, kept), folds_neighbours ? neighbours : 1),
                  std::bit_ceil(parts_of(program_.folded_groups, 2)),
                  folds_neighbours ? threads : threads / std::min(neighbours, kept)});
    program_.folding_threads = Divisor::of(folding);
    program_.kept_threads = Divisor::of(std::min(threads / folding, kept));
  }

  void choose_slices() {
    const std::size_t folding = program_.folding_threads.value;
    const std::size_t turns = parts_of(program_.folded_groups, folding);
    if (turns <= kMostTurnsWithoutSlices || program_.total_count == 0) return;
    program_.slices = std::min({parts_of(kBusyThreads, program_.kept_groups * folding),
                                turns / kLeastTurnsInASlice, kMostSlices});
  }

  std::size_t partial_bytes() const {
    return aligned_bytes(program_.slices * program_.slice_stride * sizeof(float));
  }

  void bind(MapProgram::Operand& operand, void* values) const {
    constexpr std::size_t kWidestAccessBytes = 16;
    const std::size_t bytes = bytes_of(operand.element);
    const std::size_t alignment = std::min(program_.lanes * bytes, kWidestAccessBytes);
    const auto keeps_it = [&](std::int32_t stride) {
      return std::abs(stride) * bytes % alignment == 0;
    };
    operand.values = values;
    operand.has_runs = (operand.lane_stride == 1 || program_.lanes == 1) &&
                       reinterpret_cast<std::uintptr_t>(values) % alignment == 0 &&
                       std::ranges::all_of(operand.strides, keeps_it);
  }

  cudaStream_t stream_;
  std::size_t values_ = 1;
  MapProgram program_{};
  std::unique_ptr<Task> join_;
};

}  // namespace

std::unique_ptr<Task> make_interpreted_task(cudaStream_t stream, const MapKernel& kernel) {
  return std::make_unique<InterpretedTask>(stream, kernel, true);
}

}  // namespace stoker::trainer
