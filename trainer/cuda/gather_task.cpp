#include <utility>

#include "trainer/cuda/library_tasks.hpp"
#include "trainer/graph/memory_plan.hpp"

namespace stoker::trainer {
namespace {

class GpuGather final : public Task {
 public:
  GpuGather(const CudaContext& context, const Gather& shape)
      : context_(context),
        is_gradient_(shape.is_gradient),
        count_(as_int(shape.count)),
        rows_(as_int(shape.rows)),
        width_(as_int(shape.width)) {}

  // Two arrays of uses, which the sort goes back and forth between, and the pieces' sums.
  std::size_t workspace_bytes() const override {
    return is_gradient_ ? 2 * uses_bytes() + sizeof(float) * count_ * width_ : 0;
  }

  void run(std::span<void* const> arrays, std::byte* workspace) override {
    const auto* from = static_cast<const float*>(arrays[0]);
    const auto* ids = static_cast<const std::uint32_t*>(arrays[1]);
    auto* to = static_cast<float*>(arrays[2]);
    if (!is_gradient_) return context_.run(GatherRows{count_, width_, rows_, from, ids, to});
    const IdUse* sorted = sort(ids, workspace);
    auto* sums = reinterpret_cast<float*>(workspace + 2 * uses_bytes());
    context_.run(SumPieces{count_, width_, sorted, from, sums});
    context_.clear(to, sizeof(float) * rows_ * width_);
    context_.run(JoinPieces{count_, width_, rows_, sorted, sums, to});
  }

 private:
  std::size_t uses_bytes() const { return aligned_bytes(sizeof(IdUse) * count_); }

  const IdUse* sort(const std::uint32_t* ids, std::byte* workspace) const {
    auto* sorted = reinterpret_cast<IdUse*>(workspace);
    auto* spare = reinterpret_cast<IdUse*>(workspace + uses_bytes());
    for (std::size_t run = 1; run == 1 || run < count_; run *= MergeUses::kRuns) {
      context_.run(MergeUses{count_, 1, Divisor::of(run), ids, run > 1 ? sorted : nullptr, spare});
      std::swap(sorted, spare);
    }
    return sorted;
  }

  const CudaContext& context_;
  bool is_gradient_;
  std::uint32_t count_;
  std::uint32_t rows_;
  std::uint32_t width_;
};

}  // namespace

std::unique_ptr<Task> make_cuda_task(CudaContext& context, const Gather& gather) {
  return std::make_unique<GpuGather>(context, gather);
}

}  // namespace stoker::trainer
