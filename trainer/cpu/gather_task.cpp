#include "trainer/cpu/gather_task.hpp"

#include <omp.h>

#include <algorithm>

#include "trainer/cpu/vector_loops.hpp"

namespace stoker::trainer {
namespace {

constexpr std::size_t kLeastParallelValues = 32768;

class GatherTask final : public Task {
 public:
  explicit GatherTask(const Gather& gather) : shape_(gather) {}

  void run(std::span<void* const> arrays, std::byte* /*workspace*/) override {
    const auto* from = static_cast<const float*>(arrays[0]);
    const auto* ids = static_cast<const std::uint32_t*>(arrays[1]);
    auto* to = static_cast<float*>(arrays[2]);
    shape_.is_gradient ? scatter(from, ids, to) : gather(from, ids, to);
  }

 private:
  void gather(const float* table, const std::uint32_t* ids, float* rows) const {
    const std::size_t width = shape_.width;
#pragma omp parallel for schedule(static) if (shape_.count * width >= kLeastParallelValues)
    for (std::size_t i = 0; i < shape_.count; ++i) {
      if (ids[i] < shape_.rows) {
        std::copy_n(table + ids[i] * width, width, rows + i * width);
      } else {
        std::fill_n(rows + i * width, width, 0.0F);
      }
    }
  }

  // Each thread has a part of the table, so a row's terms are added in order.
  void scatter(const float* rows, const std::uint32_t* ids, float* table) const {
    const std::size_t width = shape_.width;
#pragma omp parallel if ((shape_.count + shape_.rows) * width >= kLeastParallelValues)
    {
      const std::size_t first = shape_.rows * omp_get_thread_num() / omp_get_num_threads();
      const std::size_t end = shape_.rows * (omp_get_thread_num() + 1) / omp_get_num_threads();
      std::fill(table + first * width, table + end * width, 0.0F);
      for (std::size_t i = 0; i < shape_.count; ++i) {
        if (ids[i] < first || ids[i] >= end) continue;
        fold_tile(Fold::kSum, rows + i * width, table + ids[i] * width,
                  {1, static_cast<std::ptrdiff_t>(width), 0, 1});
      }
    }
  }

  Gather shape_;
};

}  // namespace

std::unique_ptr<Task> make_gather_task(const Gather& gather) {
  return std::make_unique<GatherTask>(gather);
}

}  // namespace stoker::trainer
