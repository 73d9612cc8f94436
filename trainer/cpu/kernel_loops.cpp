#include "trainer/cpu/kernel_loops.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define STOKER_VECTOR_LOOP __attribute__((flatten, target_clones("avx512f", "avx2", "default")))
#if __GLIBC_PREREQ(2, 35)
// glibc has vector forms of these, but declares them only under -ffast-math, which would hide NaN.
extern "C" {
__attribute__((simd("notinbranch"))) float erff(float) noexcept;
__attribute__((simd("notinbranch"))) float expf(float) noexcept;
__attribute__((simd("notinbranch"))) float expm1f(float) noexcept;
__attribute__((simd("notinbranch"))) float log1pf(float) noexcept;
__attribute__((simd("notinbranch"))) float tanhf(float) noexcept;
}
#endif
#else
#define STOKER_VECTOR_LOOP __attribute__((flatten))
#endif

namespace stoker::trainer {
namespace {

// Blocks don't depend on the number of threads, so neither do the results.
constexpr std::size_t kBlockValues = 4096;
// Below this, waking the other threads costs more than it saves.
constexpr std::size_t kLeastParallelBlocks = 8;

constexpr int kAnyKind = -1;

template <typename K, int kKind>
STOKER_VECTOR_LOOP void run_block(K kernel, std::size_t first, std::size_t last) {
  // As a constant, it lets the compiler take the kernel's switch out of the loop.
  if constexpr (kKind != kAnyKind) kernel.kind = static_cast<decltype(kernel.kind)>(kKind);
  if constexpr (kTakesColumns<K>) {
    const std::size_t width = kernel.width;
    for (std::size_t row = first; row < last; ++row) {
#pragma omp simd
      for (std::size_t column = 0; column < width; ++column) kernel(row, column);
    }
  } else {
#pragma omp simd
    for (std::size_t i = first; i < last; ++i) kernel(i);
  }
}

template <typename K>
STOKER_VECTOR_LOOP void sum_block_columns(K kernel, std::size_t first, std::size_t last,
                                          float* firsts, float* seconds) {
  const std::size_t width = kernel.width;
  for (std::size_t row = first; row < last; ++row) {
#pragma omp simd
    for (std::size_t column = 0; column < width; ++column) {
      firsts[column] += kernel(row, column).first;
      seconds[column] += kernel(row, column).second;
    }
  }
}

template <typename K>
STOKER_VECTOR_LOOP float sum_block(K kernel, std::size_t first, std::size_t last) {
  float total = 0;
#pragma omp simd reduction(+ : total)
  for (std::size_t i = first; i < last; ++i) total += kernel(i);
  return total;
}

template <typename K, int kKind = 0>
auto block_loop(const K& kernel) {
  if constexpr (!requires { K::kLastKind; }) {
    return &run_block<K, kAnyKind>;
  } else if constexpr (kKind == static_cast<int>(K::kLastKind)) {
    return &run_block<K, kKind>;
  } else {
    return static_cast<int>(kernel.kind) == kKind ? &run_block<K, kKind>
                                                  : block_loop<K, kKind + 1>(kernel);
  }
}

struct Blocks {
  template <typename K>
  explicit Blocks(const K& kernel) : indices(kernel.count) {
    if constexpr (requires { kernel.width; }) {
      size = std::max<std::size_t>(1, kBlockValues / kernel.width);
    }
  }

  std::size_t count() const { return (indices + size - 1) / size; }
  std::size_t start(std::size_t block) const { return std::min(indices, block * size); }

  std::size_t indices;
  std::size_t size = kBlockValues;
};

template <typename Work>
void for_each_block(const Blocks& blocks, const Work& work) {
  const std::size_t count = blocks.count();
#pragma omp parallel for schedule(static) if (count >= kLeastParallelBlocks)
  for (std::size_t block = 0; block < count; ++block) {
    work(block, blocks.start(block), blocks.start(block + 1));
  }
}

template <typename K>
void run_blocks(const K& kernel) {
  const auto loop = block_loop(kernel);
  for_each_block(Blocks(kernel), [&](std::size_t, std::size_t first, std::size_t last) {
    loop(kernel, first, last);
  });
}

template <typename K>
float sum_blocks(const K& kernel) {
  const Blocks blocks(kernel);
  std::vector<float> totals(blocks.count());
  for_each_block(blocks, [&](std::size_t block, std::size_t first, std::size_t last) {
    totals[block] = sum_block(kernel, first, last);
  });
  return static_cast<float>(std::accumulate(totals.begin(), totals.end(), 0.0));
}

template <typename K>
void sum_blocks_by_column(const K& kernel, float* firsts, float* seconds) {
  // Tall blocks, whose totals are few beside their values, and lie in cache lines of their own.
  constexpr std::size_t kLeastRows = 16;
  constexpr std::size_t kMostBlocks = 64;
  constexpr std::size_t kGapFloats = 16;
  Blocks blocks(kernel);
  blocks.size = std::max({blocks.size, kLeastRows, kernel.count / kMostBlocks + 1});
  const std::size_t width = kernel.width;
  const std::size_t stride = 2 * width + kGapFloats;
  std::vector<float> totals(blocks.count() * stride);
  for_each_block(blocks, [&](std::size_t block, std::size_t first, std::size_t last) {
    sum_block_columns(kernel, first, last, &totals[block * stride],
                      &totals[block * stride + width]);
  });
  for (std::size_t start = stride; start < totals.size(); start += stride) {
#pragma omp simd
    for (std::size_t i = 0; i < 2 * width; ++i) totals[i] += totals[start + i];
  }
  std::copy_n(totals.data(), width, firsts);
  if (seconds != nullptr) std::copy_n(totals.data() + width, width, seconds);
}

}  // namespace

void run_on_cpu(const Kernel& kernel) {
  std::visit([](const auto& chosen) { run_blocks(chosen); }, kernel);
}

float sum_on_cpu(const SumKernel& kernel) {
  return std::visit([](const auto& chosen) { return sum_blocks(chosen); }, kernel);
}

void sum_columns_on_cpu(const ColumnKernel& kernel, float* firsts, float* seconds) {
  std::visit([&](const auto& chosen) { sum_blocks_by_column(chosen, firsts, seconds); }, kernel);
}

}  // namespace stoker::trainer
