#include "trainer/cpu/map_task.hpp"

#include <algorithm>

#include "trainer/cpu/tile_program.hpp"
#include "trainer/graph/memory_plan.hpp"

namespace stoker::trainer {
namespace {

// In values times instructions. Below it, waking another thread costs more than it saves.
constexpr std::int64_t kLeastBlockWork = 32768;
constexpr std::int64_t kLeastBlockValues = 2048;
constexpr std::int64_t kMostBlocks = 64;
// Blocks that share a result each have a copy of it, which must be small beside their work.
constexpr std::int64_t kLeastValuesForEachCopied = 16;

MapKernel with_two_axes(MapKernel kernel) {
  if (kernel.extents.size() > 1) return kernel;
  kernel.extents.insert(kernel.extents.begin(), 1);
  kernel.is_folded.insert(kernel.is_folded.begin(), false);
  for (auto& operand : kernel.operands) operand.strides.insert(operand.strides.begin(), 0);
  return kernel;
}

class MapTask final : public Task {
 public:
  explicit MapTask(MapKernel given) : program_(with_two_axes(std::move(given))) {
    const MapKernel& kernel = program_.kernel();
    std::int64_t values = 1;
    for (std::size_t axis = 0; axis < kernel.extents.size(); ++axis) {
      values *= kernel.extents[axis];
      if (!kernel.is_folded[axis]) kept_values_ *= kernel.extents[axis];
    }
    std::int64_t work = std::ssize(kernel.operands);
    for (const auto& instruction : kernel.instructions)
      work += is_costly(instruction.function) ? 8 : 1;
    std::ranges::copy_if(kernel.outputs, std::back_inserter(folds_),
                         [](const auto& output) { return output.fold != Fold::kNone; });
    choose_blocks(
        std::min({values / kLeastBlockValues, values * work / kLeastBlockWork, kMostBlocks}),
        values);
  }

  std::size_t workspace_bytes() const override {
    return shares_results() ? blocks_ * folds_.size() * copy_bytes() : 0;
  }

  void run(std::span<void* const> arrays, std::byte* workspace) override {
    for (const auto& output : folds_) start(output, arrays[output.operand]);
    const std::int64_t extent = program_.kernel().extents[axis_];
    if (blocks_ == 1) return program_.run(arrays, axis_, 0, extent);
    const auto copy_of = [&](std::int64_t block, std::size_t fold) {
      return reinterpret_cast<float*>(workspace + (block * folds_.size() + fold) * copy_bytes());
    };
    const auto start_of_block = [&](std::int64_t block) {
      return std::min(extent, block * units_along(axis_) / blocks_ * unit_of(axis_));
    };
#pragma omp parallel for schedule(static)
    for (std::int64_t block = 0; block < blocks_; ++block) {
      std::array<void*, MapKernel::kMostOperands> own;
      std::ranges::copy(arrays, own.begin());
      for (std::size_t i = 0; shares_results() && i < folds_.size(); ++i) {
        start(folds_[i], own[folds_[i].operand] = copy_of(block, i));
      }
      program_.run(own, axis_, start_of_block(block), start_of_block(block + 1));
    }
    for (std::size_t i = 0; shares_results() && i < folds_.size(); ++i) {
      fold_tile_copies(folds_[i], copy_of(0, i), arrays[folds_[i].operand]);
    }
  }

 private:
  // Blocks part between tiles.
  std::int64_t unit_of(std::size_t axis) const {
    const std::size_t after = program_.kernel().extents.size() - 1 - axis;
    return after > 1 ? 1 : (after == 1 ? program_.tile_rows() : program_.tile_columns());
  }

  std::int64_t units_along(std::size_t axis) const {
    return (program_.kernel().extents[axis] - 1) / unit_of(axis) + 1;
  }

  // The outermost axis that gives enough of them, whose blocks are the longest runs of memory.
  void choose_blocks(std::int64_t wanted, std::int64_t values) {
    const MapKernel& kernel = program_.kernel();
    for (std::size_t axis = 0; axis < kernel.extents.size() && 4 * blocks_ <= wanted + 2; ++axis) {
      std::int64_t blocks = std::min(wanted, units_along(axis));
      if (kernel.is_folded[axis]) {
        blocks = std::min(blocks, values / kept_values_ / kLeastValuesForEachCopied);
      }
      // An even number, where they are too few to even out otherwise.
      if (blocks > 2 && blocks < units_along(axis)) blocks -= blocks % 2;
      if (blocks > blocks_) std::tie(axis_, blocks_) = std::pair(axis, blocks);
    }
  }

  bool shares_results() const { return blocks_ > 1 && program_.kernel().is_folded[axis_]; }
  std::size_t copy_bytes() const { return aligned_bytes(kept_values_ * sizeof(float)); }

  void start(const MapKernel::Output& output, void* result) const {
    std::fill_n(static_cast<float*>(result), kept_values_, start_of(output.fold));
  }

  void fold_tile_copies(const MapKernel::Output& output, const float* first, void* result) const {
    const std::size_t gap = folds_.size() * copy_bytes() / sizeof(float);
    for (std::int64_t block = 0; block < blocks_; ++block) {
      fold_tile(output.fold, first + block * gap, static_cast<float*>(result),
                {1, kept_values_, 0, 1});
    }
  }

  TileProgram program_;
  std::vector<MapKernel::Output> folds_;
  std::int64_t kept_values_ = 1;
  std::size_t axis_ = 0;
  std::int64_t blocks_ = 1;
};

}  // namespace

std::unique_ptr<Task> make_map_task(MapKernel kernel) {
  return std::make_unique<MapTask>(std::move(kernel));
}

}  // namespace stoker::trainer
